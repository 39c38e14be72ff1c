// DeepSpeed's JSON configuration.
#pragma once

#include "ir/compression.h"
#include "runtime/train/settings.h"
#include "support/json.h"

enum { MAX_CONFIG_BYTES = 1 << 20 };

typedef struct {
    const char *path;
    const json_t *json;     // NULL without a file
    TrainSettings training; // the defaults, where the file says nothing or "auto"
    bool has_precision, has_optimizer;
    const char *open_rate; // the JSON path of an "auto" rate that no other key gives a value; or NULL
    int64_t batch, micro_batch, micro_batches; // 0 where it says nothing
    int64_t zero;                              // the stage; -1 where it says nothing
    Names ignored;                             // the JSON paths of keys that cannot change a result
    Names warnings;
    CompressionConfig compression;
} Config;

// What holds without a file.
Config config_defaults(void);
// Throws at a key that is unknown, or that would change the result and is not supported.
Config config_parse(Context *context, const char *path, Bytes text);
// For training whose rate nothing but the configuration gives. Throws bad usage if that leaves it open.
void config_require_rate(Context *context, const Config *config);
// Fills in `batch` and `micro_batches`, where flags have left them 0. The batch may stay 0.
void config_settle_batch(Context *context, const Config *config, int data_ranks, TrainSettings *training);

// For config_parse: the objects whose readers have a file of their own.
void config_read_compression(JsonSection *top, CompressionConfig *compression);
// False if there is none.
bool config_read_optimizer(JsonSection *top, TrainSettings *training);
// After the optimizer, whose learning rate it builds on.
void config_read_scheduler(JsonSection *top, RateSchedule *rate);
// Once both are read: the value of Config's `open_rate`.
const char *config_open_rate(const JsonSection *top);
