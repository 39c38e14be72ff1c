// Jansson's values, owned by a context.
#ifndef SHARDC_SUPPORT_JSON_H
#define SHARDC_SUPPORT_JSON_H

#include "support/text.h"

#include <jansson.h>

// Hands a new value to the context. NULL, as Jansson gives when memory is exhausted, is an error.
json_t *own_json(Context *context, json_t *value);
// For a text that need not be UTF-8, such as a path. If it is not, it gets '?' for each byte beyond ASCII.
json_t *json_lenient_string(Context *context, const char *text);
// `flags` are those of json_dumps. The text lasts as long as the context.
const char *json_text(Context *context, const json_t *value, size_t flags);
// Refuses duplicate keys, and anything but an object. `subject` starts the messages.
json_t *parse_json_object(Context *context, Bytes text, const char *subject);

#endif
