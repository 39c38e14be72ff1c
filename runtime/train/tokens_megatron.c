// Megatron's index has a header, each sequence's length as an i32, each one's offset as an i64, and then the
// bounds of the documents. fairseq's has no documents, and so a shorter header.
#include "runtime/train/tokens.h"

#include "support/folder.h"

#include <inttypes.h>
#include <sys/param.h>

static const char MAGIC[9] = "MMIDIDX";

enum { SHORT_HEADER_BYTES = 26, HEADER_BYTES = 34, SEQUENCE_BYTES = 12 };

static const struct {
    int code;
    ElementType type;
} TYPES[] = {{1, ELEMENT_U8},  {2, ELEMENT_I8},  {3, ELEMENT_I16}, {4, ELEMENT_I32},
             {5, ELEMENT_I64}, {8, ELEMENT_U16}, {9, ELEMENT_U32}, {10, ELEMENT_U64}};

typedef struct __attribute__((packed)) {
    char magic[sizeof MAGIC];
    uint64_t version;
    uint8_t code;
    uint64_t sequences;
} MegatronHeader;

static void require_length(Context *context, const TensorFile *index, uint64_t sequences,
                           const TensorFile *file, ElementType type) {
    int64_t count = (int64_t)MIN(sequences, (uint64_t)index->length),
            start = index->length == SHORT_HEADER_BYTES + SEQUENCE_BYTES * count ? SHORT_HEADER_BYTES
                                                                                 : HEADER_BYTES;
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

ElementType megatron_token_type(Context *context, const TensorFile *file) {
    if (!has_extension(file->path, ".bin"))
        return ELEMENT_OTHER;
    const char *path =
        format_string(context, "%.*s.idx", (int)(strlen(file->path) - strlen(".bin")), file->path);
    if (!path_exists(path))
        return ELEMENT_OTHER;
    TensorFile index = tensor_file_open(context, path);
    MegatronHeader header;
    memcpy(&header, index.start, sizeof header);
    if (memcmp(header.magic, MAGIC, sizeof MAGIC) != 0 || header.version != 1) {
        tensor_file_refuse_lookalike(context, &index, "an index of tokens");
        throw_error(
            context,
            "%s is not an index in Megatron's mmap format; move it away, and give the type of %s with "
            "--token-type",
            path, file->path);
    }
    for (int i = 0; i < COUNT_OF(TYPES); i++) {
        if (TYPES[i].code == header.code) {
            require_length(context, &index, header.sequences, file, TYPES[i].type);
            return TYPES[i].type;
        }
    }
    throw_error(context, "%s gives the type %d, which is not one of integers, so %s holds no tokens", path,
                header.code, file->path);
}
