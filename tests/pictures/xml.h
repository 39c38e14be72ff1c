// Reads pictures with xmllint, which also fails the test if one is not well-formed.
#pragma once

#include "tests/cli/spawn.h"

// A file name, and how it reads as text.
#define HOSTILE_NAME "<script>\"a'&amp;\\N{{graph}}\xC3\xA9\xFF\x01.sg"
#define HOSTILE_NAME_SHOWN "<script>\"a'&amp;\\N{{graph}}\xC3\xA9\xEF\xBF\xBD\xEF\xBF\xBD.sg"

// Of a file in the scratch folder: what an XPath expression gives, without the final newline.
const char *xpath(const char *file, const char *format, ...) PRINTF_LIKE(2);
#define XPATH_NUMBER(...) strtod(xpath(__VA_ARGS__), NULL)
const char *scratch_text(const char *name);
int occurrences(const char *text, const char *part);
