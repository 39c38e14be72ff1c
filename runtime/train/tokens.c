#include "runtime/train/data.h"

#include <inttypes.h>
#include <sys/param.h>

// llm.c's header is 256 int32: a date as the magic number, a version, the count of tokens, then zeros.
enum { LLMC_HEADER_BYTES = 1024, LLMC_FIRST_DATE = 20240101, LLMC_LAST_DATE = 20291231 };

static const struct {
    int32_t magic, version;
    ElementType type;
} LLMC_FORMATS[] = {{20240520, 1, ELEMENT_U16}, {20240801, 7, ELEMENT_U32}};

// A file's kind is judged by a few stretches of it, of at least the least length if it is to seem text.
enum { PROBES = 3, PROBE_BYTES = 16 << 10, LEAST_TEXT_BYTES = 64 };

// ELEMENT_OTHER unless it is among TOKEN_TYPE_NAMES.
static ElementType token_type_named(const char *name) {
    static const ElementType types[] = {ELEMENT_U8, ELEMENT_U16, ELEMENT_U32, ELEMENT_I32, ELEMENT_I64};
    for (int i = 0; i < COUNT_OF(types); i++)
        if (strcasecmp(name, element_facts[types[i]].name) == 0)
            return types[i];
    return ELEMENT_OTHER;
}

// Fewer than for weights, since a corpus may well be HTML, and short signatures are also valid ids.
static void refuse_containers(Context *context, const TensorFile *file) {
    static const struct {
        const char *signature, *kind, *advice;
    } containers[] = {
        {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
        {"PK\3\4", "a zip archive, such as .npz or .pt", "save the tokens as .npy"},
        {"\x1F\x8B\x08", "a gzip archive", "decompress it first"},
        {"\x28\xB5\x2F\xFD", "a Zstandard archive", "decompress it first"},
        {"BZh91AY&SY", "a bzip2 archive", "decompress it first"},
        {"\3757zXZ", "an xz archive", "decompress it first"},
        {"PAR1\x15", "a Parquet table", "save its text as a text file, or its tokens as .npy"},
        {"ARROW1", "an Arrow table", "save its text as a text file, or its tokens as .npy"},
    };
    for (int i = 0; i < COUNT_OF(containers); i++)
        if (starts_with(file->start, containers[i].signature))
            throw_error(context, "%s is %s, not training data; %s", file->path, containers[i].kind,
                        containers[i].advice);
    // Arrow's streams, as the library datasets saves them, start with a mark that could be ids.
    if (has_extension(file->path, ".arrow") || has_extension(file->path, ".parquet"))
        throw_error(context,
                    "%s is an Arrow or Parquet table, not training data; save its text as a text file, or "
                    "its tokens as .npy",
                    file->path);
}

static TokenStream stream_of(const StoredTensor *ids, const char *unit) {
    return (TokenStream){*ids, ids->extents.sizes[0], .unit = unit};
}

static TokenStream rest_of_file(Context *context, const TensorFile *file, int64_t offset, ElementType type,
                                const char *unit) {
    int64_t bytes = file->length - offset, count = bytes / element_facts[type].bytes;
    TensorSet *set = tensor_set_create(context);
    tensor_set_insert(set, "tokens", file->path,
                      &(Storage){.type = type,
                                 .rank = 1,
                                 .sizes = &count,
                                 .bytes = bytes,
                                 .descriptor = file->descriptor,
                                 .offset = offset});
    return stream_of(tensor_set_at(set, 0), unit);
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
    return stream_of(ids, "tokens");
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
        return rest_of_file(context, file, LLMC_HEADER_BYTES, type, "tokens in llm.c's format");
    }
    throw_error(context,
                "%s has llm.c's header with the magic number %d and version %d, but files of tokens have "
                "20240520 and 1, or 20240801 and 7",
                file->path, header.magic, header.version);
}

static TokenStream open_bare_ids(Context *context, const TensorFile *file, ElementType type) {
    static const char *const units[] = {
        [1] = "8-bit tokens", [2] = "16-bit tokens", [4] = "32-bit tokens", [8] = "64-bit tokens"};
    int bytes = element_facts[type].bytes;
    if (file->length % bytes)
        throw_error(context,
                    "%s has %" PRId64
                    " bytes, which is no whole number of %s; it is truncated, or needs another "
                    "--token-type",
                    file->path, file->length, units[bytes]);
    return rest_of_file(context, file, 0, type, units[bytes]);
}

// From the start, the middle and the end, each at a multiple of 8 bytes.
static Bytes probe(Context *context, const TensorFile *file) {
    int64_t length = MIN(file->length, PROBES * PROBE_BYTES),
            step = (file->length - PROBE_BYTES) / (PROBES - 1) / 8 * 8;
    char *bytes = allocate(context, (size_t)length, 1);
    for (int64_t i = 0; i * PROBE_BYTES < length; i++)
        read_exactly(context, file->descriptor, file->path, i * (length < file->length ? step : PROBE_BYTES),
                     MIN(PROBE_BYTES, length - i * PROBE_BYTES), bytes + i * PROBE_BYTES);
    return (Bytes){bytes, (size_t)length};
}

// Real texts have an odd control character, but ids have one in every few bytes.
static bool is_text(Bytes probed) {
    size_t controls = 0;
    for (const uint8_t *byte = probed.data, *end = byte + probed.length; byte < end; byte++)
        controls += *byte < ' ' && !(*byte >= '\t' && *byte <= '\r') && *byte != '\033';
    return controls <= 1 + probed.length / 256;
}

// Read in 16 bits, wider ids have an upper half after each lower one: zero, a little more, or that of -100.
static bool has_upper_halves(Bytes probed) {
    enum { MOST_UPPER_HALF = 15, LEAST_PAIRS = 4 };
    const uint16_t *halves = probed.data;
    size_t count = probed.length / 4 * 2;
    int most[2] = {0};
    for (size_t i = 0; i < count; i++)
        most[i % 2] = MAX(most[i % 2], halves[i] == UINT16_MAX ? 0 : halves[i]);
    int upper = MIN(most[0], most[1]), lower = MAX(most[0], most[1]);
    return count / 2 >= LEAST_PAIRS &&
           (upper == 0 ? lower > 0 : upper <= MOST_UPPER_HALF && lower > UINT8_MAX);
}

// Wider ids have zero bytes, and for a small vocabulary every second byte is one.
static bool may_be_bytes(Bytes probed, const TokenHints *hints) {
    const uint8_t *bytes = probed.data;
    unsigned odd_bits = 0;
    for (size_t i = 1; i < probed.length; i += 2)
        odd_bits |= bytes[i];
    return !hints->tokenizer && (!memchr(bytes, 0, probed.length) || (hints->vocabulary <= UINT8_MAX + 1 &&
                                                                      odd_bits && !has_upper_halves(probed)));
}

static TokenStream open_untyped_ids(Context *context, const TensorFile *file, int64_t vocabulary) {
    Bytes probed = probe(context, file);
    const char *doubt =
        has_upper_halves(probed)                               ? "it looks like 32-bit or 64-bit ids"
        : probed.length >= LEAST_TEXT_BYTES && is_text(probed) ? "it looks like text, and not like ids"
        : vocabulary > UINT16_MAX + 1
            ? format_string(context, "a vocabulary of %" PRId64 " does not fit 16 bits", vocabulary)
            : NULL;
    if (doubt)
        throw_error(context,
                    "%s does not state the type of its tokens, and %s; give --token-type " TOKEN_TYPE_NAMES,
                    file->path, doubt);
    return open_bare_ids(context, file, ELEMENT_U16);
}

static TokenStream open_text(Context *context, const TensorFile *file, const char *tokenizer) {
    if (tokenizer)
        throw_error(
            context,
            "%s is text, whose bytes are not this model's token ids (see %s); turn it into ids with the "
            "model's tokenizer, and save those as .npy",
            file->path, tokenizer);
    int64_t offset = (int64_t)byte_order_mark_length((Bytes){file->start, sizeof file->start});
    TokenStream stream = rest_of_file(context, file, offset, ELEMENT_U8, "bytes of text");
    stream.is_text = true;
    stream.returns = count_returns(context, &stream.ids);
    stream.count -= stream.returns.count ? stream.returns.items[stream.returns.count - 1] : 0;
    return stream;
}

// Megatron's index has a header, each sequence's length as an i32, each one's offset as an i64, and then the
// bounds of the documents. fairseq's has no documents, and so a shorter header.
static const char MEGATRON_MAGIC[9] = "MMIDIDX";

enum { FAIRSEQ_HEADER_BYTES = 26, MEGATRON_HEADER_BYTES = 34, SEQUENCE_BYTES = 12 };

static const struct {
    int code;
    ElementType type;
} MEGATRON_TYPES[] = {{1, ELEMENT_U8},  {2, ELEMENT_I8},  {3, ELEMENT_I16}, {4, ELEMENT_I32},
                      {5, ELEMENT_I64}, {8, ELEMENT_U16}, {9, ELEMENT_U32}, {10, ELEMENT_U64}};

typedef struct __attribute__((packed)) {
    char magic[sizeof MEGATRON_MAGIC];
    uint64_t version;
    uint8_t code;
    uint64_t sequences;
} MegatronHeader;

static void require_indexed_length(Context *context, const TensorFile *index, uint64_t sequences,
                                   const TensorFile *file, ElementType type) {
    int64_t count = (int64_t)MIN(sequences, (uint64_t)index->length),
            start = index->length == FAIRSEQ_HEADER_BYTES + SEQUENCE_BYTES * count ? FAIRSEQ_HEADER_BYTES
                                                                                   : MEGATRON_HEADER_BYTES;
    tensor_file_require(context, index, (uint64_t)(start + SEQUENCE_BYTES * count), "its sequences");
    uint32_t length = 0;
    uint64_t offset = 0;
    if (count > 0) {
        read_exactly(context, index->descriptor, index->path, start + 4 * (count - 1), sizeof length,
                     &length);
        read_exactly(context, index->descriptor, index->path, start + SEQUENCE_BYTES * count - 8,
                     sizeof offset, &offset);
    }
    uint64_t bytes = offset + (uint64_t)length * (uint64_t)element_facts[type].bytes;
    if (bytes != (uint64_t)file->length)
        throw_error(context,
                    "%s has %" PRId64 " bytes, but %s lists %" PRIu64
                    "; it is truncated, or the two are not of the same run of preprocessing",
                    file->path, file->length, index->path, bytes);
}

// By Megatron's .idx beside the file; ELEMENT_OTHER if there is none. Throws if the two do not fit.
static ElementType megatron_token_type(Context *context, const TensorFile *file) {
    if (!has_extension(file->path, ".bin"))
        return ELEMENT_OTHER;
    const char *path =
        format_string(context, "%.*s.idx", (int)(strlen(file->path) - strlen(".bin")), file->path);
    if (!path_exists(path))
        return ELEMENT_OTHER;
    TensorFile index = tensor_file_open(context, path);
    MegatronHeader header;
    memcpy(&header, index.start, sizeof header);
    if (memcmp(header.magic, MEGATRON_MAGIC, sizeof MEGATRON_MAGIC) != 0 || header.version != 1) {
        tensor_file_refuse_lookalike(context, &index, "an index of tokens");
        throw_error(
            context,
            "%s is not an index in Megatron's mmap format; move it away, and give the type of %s with "
            "--token-type",
            path, file->path);
    }
    for (int i = 0; i < COUNT_OF(MEGATRON_TYPES); i++) {
        if (MEGATRON_TYPES[i].code == header.code) {
            require_indexed_length(context, &index, header.sequences, file, MEGATRON_TYPES[i].type);
            return MEGATRON_TYPES[i].type;
        }
    }
    throw_error(context, "%s gives the type %d, which is not one of integers, so %s holds no tokens", path,
                header.code, file->path);
}

TokenStream token_stream_open(Context *context, const TensorFile *file, const TokenHints *hints) {
    refuse_containers(context, file);
    ElementType indexed = megatron_token_type(context, file),
                given = hints->type ? token_type_named(hints->type) : ELEMENT_OTHER;
    if (indexed != ELEMENT_OTHER)
        return rest_of_file(context, file, 0, indexed, "tokens in Megatron's format");
    if (starts_with(file->start, NPY_MAGIC) || has_extension(file->path, ".npy"))
        return open_npy(context, file);
    if (is_llmc(file))
        return open_llmc(context, file);
    bool is_bin = has_extension(file->path, ".bin");
    if (is_bin && !hints->type)
        return open_untyped_ids(context, file, hints->vocabulary);
    if (is_bin || given == ELEMENT_U8)
        return open_bare_ids(context, file, given);
    if (is_utf16((Bytes){file->start, sizeof file->start}))
        throw_error(context, "%s is UTF-16 text; save it as UTF-8", file->path);
    Bytes probed = probe(context, file);
    if (is_text(probed))
        return open_text(context, file, hints->tokenizer);
    if (!hints->type && !may_be_bytes(probed, hints))
        throw_error(context,
                    "%s is neither text nor a known file of tokens; if it holds bare ids, give "
                    "--token-type " TOKEN_TYPE_NAMES,
                    file->path);
    return open_bare_ids(context, file, hints->type ? given : ELEMENT_U8);
}

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}
