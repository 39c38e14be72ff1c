// Which files of a folder belong to a model, and what they say about its weights, as transformers reads them.
#pragma once

#include "support/file.h"

#define MODEL_WEIGHTS "model.safetensors"
#define MODEL_SOURCE "model.sg"
#define INDEX_ENDING ".safetensors.index.json"
#define ADAPTER_ADVICE "merge it with PEFT's merge_and_unload, and save the result in a new folder"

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

// Judged by the name alone: in a download cache, the files are links to another folder.
bool leaves_folder(Context *context, const char *name);
// The file that the config names as the weights, or NULL.
const char *folder_named_weights(Context *context, const char *folder);
// Throws if the folder has an adapter, which transformers would apply to the weights.
void folder_refuse_adapter(Context *context, const char *folder);
// The end tokens of generation_config.json, or of config.json if there is no such file. They need not be in
// the vocabulary.
Ids folder_end_tokens(Context *context, const char *folder);
