// What the other files of a model's folder say about its weights, as transformers reads them.
#ifndef SHARDC_RUNTIME_IO_MODEL_FOLDER_H
#define SHARDC_RUNTIME_IO_MODEL_FOLDER_H

#include "support/vector.h"

#define INDEX_ENDING ".safetensors.index.json"
#define ADAPTER_ADVICE "merge it with PEFT's merge_and_unload, and save the result in a new folder"

// Judged by the name alone: in a download cache, the files are links to another folder.
bool leaves_folder(Context *context, const char *name);
// The file that the config names as the weights, or NULL.
const char *folder_named_weights(Context *context, const char *folder);
// Throws if the folder has an adapter, which transformers would apply to the weights.
void folder_refuse_adapter(Context *context, const char *folder);
// The end tokens of generation_config.json, or of config.json if there is no such file. They need not be in
// the vocabulary.
Ids folder_end_tokens(Context *context, const char *folder);

#endif
