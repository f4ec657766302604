// Text from files, which may hold any bytes.
#ifndef AB_BASE_TEXT_H
#define AB_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

// The bytes of the UTF-8 character at the start of `text`, or 0 if there is no such character.
size_t ab_character_size(const char *text);

bool ab_is_utf8(const char *text);

// Puts a '?' for each byte of what is not UTF-8, or could steer a terminal: control characters,
// line separators and the marks that reorder text.
void ab_make_printable(char *text);

#endif
