// Training data, read a batch at a time from one file or several in order.
#ifndef SHARDC_RUNTIME_TRAIN_DATA_H
#define SHARDC_RUNTIME_TRAIN_DATA_H

#include "runtime/train/data_file.h"

typedef struct {
    int64_t batch, samples;
    bool shuffles;
    uint64_t seed;
    DataFiles files;
    Ids starts; // of each file, in samples
} Dataset;

// `paths` are files or folders. Each file is checked against the inputs that the executable needs.
Dataset *dataset_open(Context *context, const Names *paths, const DataReading *reading, bool shuffles,
                      uint64_t seed);
// Exactly one batch, in tensors that must outlive the context.
Dataset *dataset_of_batch(Context *context, const TensorSet *tensors, const Executable *executable,
                          int64_t batch);
// 0 if the samples are not tokens.
int64_t dataset_tokens_per_sample(const Dataset *dataset);
// Such as "corpus.txt: 81920 bytes of text, 640 samples of 128".
const char *dataset_describe(Context *context, const Dataset *dataset);
// The batch that follows `position` samples, in memory of `context`. The data starts over at its end.
const TensorSet *dataset_read(Context *context, const Dataset *dataset, int64_t position);
// Changes when a file of that batch does.
uint64_t dataset_stamp(const Dataset *dataset, int64_t position);
// Where the sample at `position` lies, for a message, such as "row 17 of data.safetensors".
const char *dataset_locate(Context *context, const Dataset *dataset, int64_t position);

#endif
