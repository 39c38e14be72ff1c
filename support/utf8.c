#include "support/utf8.h"

int utf8_decode(const char *text, uint32_t *code) {
    static const uint32_t least[] = {[2] = 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8)
        return 0;
    int length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    uint32_t whole = bytes[0] & 0x7FU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        whole = whole << 6 | (bytes[i] & 0x3FU);
    }
    bool is_surrogate = whole >= 0xD800 && whole < 0xE000;
    if (whole < least[length] || whole > 0x10FFFF || is_surrogate)
        return 0;
    *code = whole;
    return length;
}

bool utf8_is_valid(const char *text) {
    for (uint32_t code = 0; *text;) {
        int length = utf8_decode(text, &code);
        if (length == 0)
            return false;
        text += length;
    }
    return true;
}
