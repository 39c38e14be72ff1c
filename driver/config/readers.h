// The objects of a configuration that have a file of their own.
#ifndef SHARDC_DRIVER_CONFIG_READERS_H
#define SHARDC_DRIVER_CONFIG_READERS_H

#include "driver/config/config.h"
#include "support/json_section.h"

void config_read_compression(JsonSection *top, CompressionConfig *compression);
// False if there is none.
bool config_read_optimizer(JsonSection *top, TrainSettings *training);
// After the optimizer, whose learning rate it builds on.
void config_read_scheduler(JsonSection *top, RateSchedule *rate);
// Once both are read: the value of Config's `open_rate`.
const char *config_open_rate(const JsonSection *top);

#endif
