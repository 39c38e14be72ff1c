// Text in HTML, SVG and the labels of DOT.
#ifndef SHARDC_SUPPORT_MARKUP_H
#define SHARDC_SUPPORT_MARKUP_H

#include "support/text.h"

// Any bytes, as an element's text or a quoted attribute. What XML cannot hold becomes U+FFFD.
const char *markup_escaped(Context *context, const char *string);

typedef struct {
    const char *name, *markup;
} MarkupField;

// Replaces each {{name}} of the template. The fields end with one that has no name.
const char *markup_filled(Context *context, const char *template, const MarkupField *fields);

#endif
