#include "support/chart.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_INTERVALS = 7 };

static double interval_of(const Scale *scale) {
    return scale->multiple * pow(10, scale->exponent);
}

static Scale scale_around(double least, double most, double finest) {
    double rough = fmax((most - least) / MOST_INTERVALS, finest);
    Scale scale = {.multiple = 1, .exponent = (int)floor(log10(rough))};
    while (interval_of(&scale) < rough)
        scale.multiple = scale.multiple == 2 ? 5 : 2 * scale.multiple;
    scale.first = (int64_t)floor(least / interval_of(&scale));
    scale.last = (int64_t)ceil(most / interval_of(&scale));
    if (scale.first == scale.last) {
        scale.first -= scale.first != 0;
        scale.last++;
    }
    return scale;
}

Scale scale_linear(double least, double most, double finest) {
    // Equal values still get a range, and close ones ticks that are short enough to read.
    double largest = fmax(fabs(least), fabs(most));
    return scale_around(least, most, fmax(finest, largest == 0 ? 1 : largest / (least == most ? 100 : 1e6)));
}

Scale scale_logarithmic(double least, double most) {
    Scale scale = scale_around(log10(least), log10(most), 1);
    scale.logarithmic = true;
    return scale;
}

double scale_fraction(const Scale *scale, double value) {
    double ticks = (scale->logarithmic ? log10(value) : value) / interval_of(scale);
    return (ticks - (double)scale->first) / (double)(scale->last - scale->first);
}

// Through text, since 3 * 0.1 is not 0.3.
double scale_tick(Context *context, const Scale *scale, int64_t tick) {
    double value = 0;
    parse_number(format_string(context, "%" PRId64 "e%d", tick * scale->multiple, scale->exponent), &value);
    if (scale->logarithmic)
        parse_number(format_string(context, "1e%d", (int)value), &value);
    return value;
}

const char *chart_coordinate(Context *context, double value) {
    return format_number(context, round(value * 100) / 100 + 0.0);
}

void chart_print_grid(Text *text, const Scale *scale, int width, int height, const char *length_unit,
                      const char *value_unit) {
    Context *context = text->context;
    for (int64_t tick = scale->first; tick <= scale->last; tick++) {
        double value = scale_tick(context, scale, tick);
        const char *y = format_string(context, "%s%s",
                                      chart_coordinate(context, height * (1 - scale_fraction(scale, value))),
                                      length_unit);
        text_printf(text, "<line class=\"grid\" x2=\"%d%s\" y1=\"%s\" y2=\"%s\"/>", width, length_unit, y, y);
        text_printf(text, "<text x=\"-8\" y=\"%s\" dy=\"4\" text-anchor=\"end\">%s%s</text>\n", y,
                    format_number(context, value), value_unit);
    }
}
