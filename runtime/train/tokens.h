// Files that hold one stream of tokens.
#ifndef SHARDC_RUNTIME_TRAIN_TOKENS_H
#define SHARDC_RUNTIME_TRAIN_TOKENS_H

#include "runtime/io/tensor_file.h"
#include "runtime/io/tensors.h"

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

#endif
