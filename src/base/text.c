#include "base/text.h"

size_t ab_decode_character(const char *text, uint32_t *character) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *character = bytes[0];
    if (bytes[0] < 0x80) return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return 0;
    size_t size = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t value = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    *character = value;
    bool is_surrogate = value >= 0xd800 && value < 0xe000;
    return value < least[size] || value > 0x10ffff || is_surrogate ? 0 : size;
}

size_t ab_character_size(const char *text) { return ab_decode_character(text, &(uint32_t){0}); }

bool ab_is_utf8(const char *text) {
    for (size_t size; *text; text += size) {
        size = ab_character_size(text);
        if (!size) return false;
    }
    return true;
}

bool ab_steers(uint32_t c) {
    return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

void ab_make_printable(char *text) {
    while (*text) {
        uint32_t character;
        size_t size = ab_decode_character(text, &character);
        if (size && !ab_steers(character))
            text += size;
        else
            *text++ = '?';
    }
}
