// The data of training: files of tokens, and samples from them.
#pragma once

#include "program/executable.h"
#include "runtime/io/tensors.h"

#include <sys/stat.h>

// tokens.c: files that hold one stream of tokens.

#define TOKEN_TYPE_NAMES "u8, u16, u32, i32 or i64"

// What is known beside the file's own bytes.
typedef struct {
    const char *type;      // from --token-type, or NULL
    const char *tokenizer; // a file that shows that the model's ids are not bytes, or NULL
    int64_t vocabulary;    // 0 if it is unknown
} TokenHints;

typedef struct {
    StoredTensor ids; // of one axis
    int64_t count;    // less than the tensor has, if it has returns
    const char *unit; // such as "bytes of text"
    bool is_text;
    Ids returns; // as count_returns gives them
} TokenStream;

// Tells the format from an index beside the file, then from its first bytes, then from its name.
TokenStream token_stream_open(Context *context, const TensorFile *file, const TokenHints *hints);

// A return is the CR of a CR LF, and no token. For each block of the text, how many lie before its end; empty
// if the text has none.
Ids count_returns(Context *context, const StoredTensor *text);
// The ranges that `selection` takes of the text without its returns, as a tensor in memory. The selection
// becomes all of that.
StoredTensor text_without_returns(Context *context, const StoredTensor *text, const Ids *returns,
                                  Selection *selection);

// In any case of letters.
bool has_extension(const char *path, const char *extension);

// data.c: training data, read a batch at a time from one file or several in order. A file is safetensors with
// a tensor for each input, or a stream of tokens that feeds `input_ids` and the shifted `targets`.

// What all files of a dataset are read for.
typedef struct {
    const Executable *executable;
    int64_t batch;
    const char *token_type, *tokenizer; // as in TokenHints
    Names held_out;
} DataReading;

// An input's sample n is `stride` rows of the tensor, from row n x stride + shift.
typedef struct {
    const Port *port;
    StoredTensor tensor; // under either of the input's names
    int64_t shift;
    Extents extents; // of a batch
} Feed;

typedef struct {
    const Executable *executable;
    int64_t batch;
    const char *path;
    const char *absolute; // for opening it again
    int descriptor;       // -1 if it is opened for each read, or is a batch in memory
    struct stat status;   // when it was checked
    int64_t samples, stride;
    TokenStream stream; // zeroed for safetensors
    VEC(Feed) feeds;
} DataFile;

typedef VEC(DataFile) DataFiles;

// The files that these paths of files and folders stand for, in order. A folder does not stand for a file
// that is held out.
Names data_paths(Context *context, const Names *given, const Names *held_out);

// A stream that is too short has no samples. The file stays open as long as the context only if `stays_open`.
DataFile data_file_open(Context *context, const char *path, const DataReading *reading, bool stays_open);
DataFile data_file_of_batch(Context *context, const TensorSet *tensors, const Executable *executable,
                            int64_t batch);
// Those samples of the feed, one after another. A feed without axes has one value for all.
void data_file_read(Context *context, const DataFile *file, const Feed *feed, const int64_t *samples,
                    int count, void *values);
// A hash of that many pieces from all over the file, or of all of it if they cover it.
uint64_t data_file_fingerprint(Context *context, const DataFile *file, int64_t pieces);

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
