// Training settings from options, written "lr=0.1 shuffle", and a configuration with ' for ", or NULL.
// Data and steps have values unless the options give others.
#pragma once

#include "api/internal.h"
#include "tests/io/files.h"
#include "tests/models/run.h"

// Such as "config=PATH".
const char *config_option(const char *config);
TrainSettings training_from(const char *options, const char *config);
// The message starts with the exit status, as in "2 error: ...".
const char *training_error(const char *options, const char *config);
