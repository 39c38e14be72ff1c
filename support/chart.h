// The axes of a chart in SVG.
#pragma once

#include "support/text.h"

// Its ticks are at `multiple` x 10^`exponent` times each of `first` to `last`. On a logarithmic scale those
// are powers of ten.
typedef struct {
    int64_t first, last;
    int multiple, exponent;
    bool logarithmic;
} Scale;

// Round ticks around two finite values, which may be equal. No two are nearer than `finest`.
Scale scale_linear(double least, double most, double finest);
// For positive values.
Scale scale_logarithmic(double least, double most);
// From 0 at the first tick to 1 at the last.
double scale_fraction(const Scale *scale, double value);
double scale_tick(Context *context, const Scale *scale, int64_t tick);

// To a hundredth, in any locale.
const char *chart_coordinate(Context *context, double value);
// A line of the class "grid" across the plot for each tick, and its value to the left. `height` is in
// `length_unit`, as `width` is, and `value_unit` follows each value.
void chart_print_grid(Text *text, const Scale *scale, int width, int height, const char *length_unit,
                      const char *value_unit);
