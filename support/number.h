// Numbers to and from text.
#ifndef SHARDC_SUPPORT_NUMBER_H
#define SHARDC_SUPPORT_NUMBER_H

#include "support/vector.h"

// False unless the whole text is one number in range.
bool parse_integer(const char *text, int64_t *value);
bool parse_number(const char *text, double *value);
// Such as "512", "80GB" or "1.5 MiB". Gives less than 1 for a text that is no size.
int64_t parse_bytes(Context *context, const char *text);
// Adds integers such as "1,2,3", "1 2 3" or "[1, 2, 3]". Gives NULL, or the part that is no integer.
const char *parse_id_list(Context *context, const char *text, Ids *ids);
// A short text that reads back as the same number.
const char *format_number(Context *context, double value);
// As format_number, for a finite one, and never spelled as an integer.
const char *format_float(Context *context, double value);

#endif
