// A folder that a checkpoint or an export is saved in, and the rule for what it may replace there.
#pragma once

#include "runtime/io/model_folder.h"

typedef struct {
    const char *folder;
    NamedFiles companions; // written beside the weights; one without bytes is yet to be made
    bool overwrites;
    // If the model's own source is this folder's, it stays there with its tokenizer. May be NULL.
    const char *source;
    const char *advice; // what to do if it holds a model, besides --overwrite
    Names spared;       // paths that are read, and never replaced
} Destination;

// Makes the folder if it is missing, checks that it can be written, and keeps other writers out of it for as
// long as the context lives. A folder that was made for nothing is then removed.
void destination_claim(Context *context, const char *folder);
// The names of the files that a save replaces or drops. Throws bad usage if it may not.
Names destination_earlier(Context *context, const Destination *destination);
// Throws unless the weights and the companions are plain files or absent, and so can be replaced one by one.
void destination_require_plain(Context *context, const Destination *destination);
// The file that a new one of that name is to be as private as: its namesake, or else the earlier weights.
const char *destination_model_for(Context *context, const Destination *destination, const char *name);

typedef VEC(NewFile *) NewFiles;

// Writes and syncs the companions in `folder`, which is the destination or stands in for it. None takes its
// place until it is committed.
NewFiles destination_stage(Context *context, const Destination *destination, const char *folder);
