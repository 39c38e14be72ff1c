// One option being set, shared by the general options and those of training.
#ifndef SHARDC_DRIVER_OPTIONS_OPTIONS_H
#define SHARDC_DRIVER_OPTIONS_OPTIONS_H

#include "driver/options/settings.h"

typedef struct {
    Context *context;
    Settings *settings;
    TrainSettings *training;
    const char *name, *value;
} Assignment;

typedef struct {
    const char *name; // NULL ends a table
    void (*set)(const Assignment *assignment);
    bool is_switch;
} Option;

// They set `training`.
extern const Option TRAINING_OPTIONS[];
extern const Option GENERATION_OPTIONS[];

const Option *find_option(const Option *table, const char *name);
_Noreturn void throw_expected(const Assignment *assignment, const char *expected);
int64_t integer_in(const Assignment *assignment, int64_t least, int64_t most);

#endif
