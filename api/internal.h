// The handles that several files of the API look into. Each has a context of its own.
#ifndef SHARDC_API_INTERNAL_H
#define SHARDC_API_INTERNAL_H

#include "api/call.h"
#include "driver/model.h"

struct shardc_options {
    Context *context;
    Settings settings;
};

struct shardc_tensors {
    Context *context;
    TensorSet *set;
    bool are_outputs, overwrites; // the second is from the options of the run
};

struct shardc_model {
    LoadedModel *loaded;
};

// The set of a collection that is optional: NULL if there is none.
static inline const TensorSet *set_of(const shardc_tensors *tensors) {
    return tensors ? tensors->set : NULL;
}

// The next two serve sessions, trainers and generators alike. `context` is the session's own.
shardc_usage usage_of(const Session *session, int index);
shardc_error *save_trace_of(Context *context, Session *session, const char **table);

#endif
