// Mutations that keep an input well-formed, as changing single bytes rarely does.
#pragma once

#include "support/text.h"

// Each gives the changed input, in memory of the context.
typedef Bytes Mutator(Context *context, Bytes input, unsigned *seed);
// Changes a number, a word or a line.
Mutator mutate_text;
// Also puts a name into an expression, or adds an option.
Mutator mutate_source;
// Changes one of a program's fields.
Mutator mutate_fields;
