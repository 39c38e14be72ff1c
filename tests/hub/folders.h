// The tiny models that make_folders.py had transformers write.
#pragma once

#include "support/file.h"
#include "tests/models/run.h"

#define HUB_PROMPT "5,11,2,40,7"

// "model" is the Hugging Face folder.
const char *hub_file(const char *family, const char *name);
// With its line's end.
const char *continuation_of(const char *family);
// A copy at `name` in the scratch folder. `changes` is a JSON object, with ' for ", of keys to set in the
// config; the value "absent" removes one.
const char *copy_folder(const char *family, const char *name, const char *changes);
