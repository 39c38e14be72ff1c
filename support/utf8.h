// Characters of UTF-8.
#ifndef SHARDC_SUPPORT_UTF8_H
#define SHARDC_SUPPORT_UTF8_H

#include <stdbool.h>
#include <stdint.h>

// Gives the length of the character that starts a terminated text. If that is not UTF-8, it gives 0, and the
// first byte as the code.
int utf8_decode(const char *text, uint32_t *code);
bool utf8_is_valid(const char *text);

#endif
