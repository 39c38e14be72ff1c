// Short lists of names, as users give them in options.
#ifndef SHARDC_SUPPORT_NAMES_H
#define SHARDC_SUPPORT_NAMES_H

#include "support/vector.h"

bool names_contain(const Names *names, const char *name);
// The words between any of the separators, but for the empty ones.
Names names_split(Context *context, const char *text, const char *separators);
// "a, b or c"
const char *one_of_names(Context *context, const Names *names);
// "a, b, c and 4 more"
const char *some_names(Context *context, const Names *names, int shown);
// Throws, with a suggestion or the list, if a wanted name is not present. `kind` is such as "output".
void names_require(Context *context, const char *kind, const Names *wanted, const Names *present);

#endif
