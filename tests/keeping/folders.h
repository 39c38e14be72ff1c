// A small Llama with a tokenizer and data, and what lies in folders. The scratch folder becomes the working
// one.
#pragma once

#include "tests/cli/spawn.h"
#include "tests/training/trainers.h"

#define ON_CPU " --device cpu"
#define TRAIN_ON_IDS " --data ids.bin -D seq=4 --batch 2" ON_CPU
#define RUN_ON_IDS " --inputs inputs -o out.safetensors" ON_CPU

// Writes m/, ids.bin, inputs, and rows.json, which prunes rows from step 2.
void write_llama(void);
// Every name, hidden ones too if asked, with a hash of its bytes.
const char *listing_of(const char *path, bool with_hidden);
const char *text_of(const char *path);
int mode_of(const char *path);
