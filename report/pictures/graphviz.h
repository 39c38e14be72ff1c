// Graphviz's `dot`, as a program on the PATH.
#ifndef SHARDC_REPORT_PICTURES_GRAPHVIZ_H
#define SHARDC_REPORT_PICTURES_GRAPHVIZ_H

#include "support/context.h"

// The <svg> element of a graph, whose first number is its width in points. Throws if that takes more than
// `seconds`.
const char *graphviz_layout(Context *context, const char *graph, double seconds);
// Its version. Throws if it is missing.
const char *graphviz_describe(Context *context);

#endif
