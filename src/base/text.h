// Text from files, which may hold any bytes.
#ifndef AB_BASE_TEXT_H
#define AB_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The bytes of the UTF-8 character at the start of `text`, or 0 if there is no such character.
size_t ab_character_size(const char *text);

// The same, and sets *character if there is one.
size_t ab_decode_character(const char *text, uint32_t *character);

bool ab_is_utf8(const char *text);

// Whether it is a control character, a line separator or a mark that reorders text.
bool ab_steers(uint32_t c);

// Puts a '?' for each byte of what is not UTF-8, or could steer a terminal.
void ab_make_printable(char *text);

#endif
