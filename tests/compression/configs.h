// Writes configurations for tests, with single quotes for double ones, and exports models.
#pragma once

#include "tests/training/trainers.h"

#define COMPRESSION_FOLDER PROJECT_FOLDER "/tests/compression/"
#define MEGATRON COMPRESSION_FOLDER "megatron_gpt2.sg"
#define MEGATRON_INPUTS "input_ids: i64[4, 5] = 3 60 7 7 21 0 44; targets: i64[4, 5] = 60 7 7 21 0 44 3"

// The option for a new file whose compression_training has these keys.
const char *config_option(const char *keys);

// These each give one key and a comma. `shared` is more shared parameters, each with a comma after it, and
// `modules` the patterns, then perhaps more of the group.
const char *technique(const char *name, const char *shared, const char *params, const char *modules);
const char *weights_in_forward(int bits, bool asymmetric, int groups, const char *modules);
const char *inputs_quantized(int bits, bool asymmetric, bool is_static, const char *modules);
// `kind` is "sparse", "row" or "head". Heads are counted as the test says in `shared`.
const char *pruning(const char *kind, const char *method, double dense_ratio, const char *shared,
                    const char *modules);
// For `modules`: the pruned layers' pattern, and what makes an export shrink them.
const char *with_related(const char *pattern, const char *related);

// Gives the folder, which is new.
const char *exported(shardc_model *model, const shardc_tensors *weights);
const char *exported_source(const char *folder);
void assert_shape(shardc_tensors *tensors, const char *name, const char *shape);
bool has_tensor(const shardc_tensors *tensors, const char *name);
