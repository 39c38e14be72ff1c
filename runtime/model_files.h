// Which files of a folder belong to a model.
#ifndef SHARDC_RUNTIME_MODEL_FILES_H
#define SHARDC_RUNTIME_MODEL_FILES_H

#include "support/folder.h"

#define MODEL_WEIGHTS "model.safetensors"
#define MODEL_SOURCE "model.sg"

typedef enum {
    PART_NONE,
    PART_WEIGHTS,   // also an index, an adapter, or a checkpoint's optimizer state
    PART_STRUCTURE, // the source, or a config.json of transformers
    PART_TOKENIZER,
    PART_EXTRA, // settings for generation and chats
} ModelPart;

// By its name, or by the name that the config gives the weights. A config.json may well be DeepSpeed's, and
// is looked into.
ModelPart model_part(Context *context, const char *path);

typedef struct {
    const char *path;
    ModelPart part;
} ModelFile;

typedef VEC(ModelFile) ModelFiles;

// Those in the folder, in order. It need not exist.
ModelFiles model_files(Context *context, const char *folder);

#endif
