#include "runtime/train/tokens.h"

#include "runtime/io/storage.h"
#include "support/text.h"

#include <inttypes.h>

// llm.c's header is 256 int32: a date as the magic number, a version, the count of tokens, then zeros.
enum { LLMC_HEADER_BYTES = 1024, LLMC_FIRST_DATE = 20240101, LLMC_LAST_DATE = 20291231 };

static const struct {
    int32_t magic, version;
    ElementType type;
} LLMC_FORMATS[] = {{20240520, 1, ELEMENT_U16}, {20240801, 7, ELEMENT_U32}};

// Fewer than for weights, since a corpus may well be HTML, and short signatures are also valid ids.
static void refuse_containers(Context *context, const TensorFile *file) {
    static const struct {
        const char *signature, *kind, *advice;
    } containers[] = {
        {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
        {"PK\3\4", "a zip archive, such as .npz or .pt", "save the tokens as .npy"},
        {"\x1F\x8B\x08", "a gzip archive", "decompress it first"},
        {"\x28\xB5\x2F\xFD", "a Zstandard archive", "decompress it first"},
        {"\3757zXZ", "an xz archive", "decompress it first"},
        {"PAR1\x15", "a Parquet table", "save its text as a text file, or its tokens as .npy"},
    };
    for (int i = 0; i < COUNT_OF(containers); i++)
        if (starts_with(file->start, containers[i].signature))
            throw_error(context, "%s is %s, not training data; %s", file->path, containers[i].kind,
                        containers[i].advice);
}

static const StoredTensor *rest_of_file(Context *context, const TensorFile *file, int64_t offset,
                                        ElementType type) {
    int64_t bytes = file->length - offset, count = bytes / element_facts[type].bytes;
    TensorSet *set = tensor_set_create(context);
    tensor_set_insert(set, "tokens", file->path,
                      &(Storage){.type = type,
                                 .rank = 1,
                                 .sizes = &count,
                                 .bytes = bytes,
                                 .descriptor = file->descriptor,
                                 .offset = offset});
    return tensor_set_at(set, 0);
}

static TokenStream open_npy(Context *context, const TensorFile *file) {
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_npy(set, "tokens", file->path);
    const StoredTensor *ids = tensor_set_at(set, 0);
    if (tensor_is_float(context, ids) || ids->extents.rank != 1)
        throw_error(context,
                    "%s holds %s%s, but a stream of tokens is integers on one axis; save samples as "
                    "safetensors, with a tensor for each input",
                    file->path, ids->storage->type_name, extents_text(context, &ids->extents));
    return (TokenStream){ids, "tokens"};
}

static bool is_llmc(const TensorFile *file) {
    static const char zeros[128];
    int32_t magic = 0;
    memcpy(&magic, file->start, sizeof magic);
    return magic >= LLMC_FIRST_DATE && magic <= LLMC_LAST_DATE &&
           memcmp(file->start + sizeof file->start - sizeof zeros, zeros, sizeof zeros) == 0;
}

static TokenStream open_llmc(Context *context, const TensorFile *file) {
    tensor_file_require(context, file, LLMC_HEADER_BYTES, "llm.c's header");
    struct {
        int32_t magic, version;
        uint32_t count;
    } header;
    memcpy(&header, file->start, sizeof header);
    for (int i = 0; i < COUNT_OF(LLMC_FORMATS); i++) {
        if (header.magic != LLMC_FORMATS[i].magic || header.version != LLMC_FORMATS[i].version)
            continue;
        int64_t count = header.count, bytes = file->length - LLMC_HEADER_BYTES;
        // Some forks write 32-bit ids under the magic number of 16-bit ones.
        ElementType type = bytes == 4 * count ? ELEMENT_U32 : LLMC_FORMATS[i].type;
        if (bytes != count * element_facts[type].bytes)
            throw_error(context,
                        "%s is %s: its header counts %" PRId64 " tokens of %d bytes, but %" PRId64
                        " bytes follow",
                        file->path, bytes < count * element_facts[type].bytes ? "truncated" : "damaged",
                        count, element_facts[type].bytes, bytes);
        return (TokenStream){rest_of_file(context, file, LLMC_HEADER_BYTES, type),
                             "tokens in llm.c's format"};
    }
    throw_error(context,
                "%s has llm.c's header with the magic number %d and version %d, but files of tokens have "
                "20240520 and 1, or 20240801 and 7",
                file->path, header.magic, header.version);
}

static TokenStream open_bare_ids(Context *context, const TensorFile *file) {
    if (file->length % 2)
        throw_error(context,
                    "%s has %" PRId64
                    " bytes, but a .bin file holds 16-bit tokens; it is truncated, or needs "
                    "another name to be read as bytes",
                    file->path, file->length);
    return (TokenStream){rest_of_file(context, file, 0, ELEMENT_U16), "16-bit tokens"};
}

static TokenStream open_bytes(Context *context, const TensorFile *file) {
    Bytes start = {file->start, sizeof file->start};
    int64_t known = (int64_t)strlen(file->start);
    if (is_utf16(start))
        throw_error(context, "%s is UTF-16 text; save it as UTF-8", file->path);
    bool is_text = known == file->length || known == (int64_t)sizeof file->start - 1;
    if (!is_text)
        notify(context, "%s is not text, but each byte is read as a token; 16-bit tokens need the name .bin",
               file->path);
    else if (strstr(file->start, "\r\n"))
        notify(context, "the lines of %s end in CR LF, and both bytes are tokens", file->path);
    int64_t offset = (int64_t)byte_order_mark_length(start);
    return (TokenStream){rest_of_file(context, file, offset, ELEMENT_U8),
                         is_text ? "bytes of text" : "bytes"};
}

TokenStream token_stream_open(Context *context, const TensorFile *file) {
    refuse_containers(context, file);
    if (starts_with(file->start, NPY_MAGIC) || has_extension(file->path, ".npy"))
        return open_npy(context, file);
    if (is_llmc(file))
        return open_llmc(context, file);
    return has_extension(file->path, ".bin") ? open_bare_ids(context, file) : open_bytes(context, file);
}

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}
