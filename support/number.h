// Numbers to and from text, whatever locale the host program has set.
#ifndef SHARDC_SUPPORT_NUMBER_H
#define SHARDC_SUPPORT_NUMBER_H

#include "support/context.h"

// False unless the whole text is one number in range.
bool parse_integer(const char *text, int64_t *value);
bool parse_number(Context *context, const char *text, double *value);
// A short text that reads back as the same number.
const char *format_number(Context *context, double value);

#endif
