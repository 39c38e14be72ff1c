// Writes the layers' styles as shard lines, with a wildcard for each index where all that it matches agree.
#include "report/plan_report.h"

#include "support/map.h"

const char *path_pattern(Context *context, const char *path) {
    Text text = {.context = context};
    while (*path) {
        size_t length = strcspn(path, ".");
        bool is_index = strspn(path, "0123456789") == length;
        text_append(&text, is_index ? "*" : path, is_index ? 1 : length);
        path += length;
        if (*path)
            text_append(&text, path++, 1);
    }
    return text_string(&text);
}

static bool matches(const char *pattern, const char *path) {
    for (; *pattern; pattern++) {
        if (*pattern == '*')
            path += strcspn(path, ".");
        else if (*pattern != *path++)
            return false;
    }
    return *path == '\0';
}

// A wildcard also matches components that are names.
static bool all_agree(const Executable *executable, const char *pattern, const char *style) {
    VEC_EACH (layer, &executable->layers)
        if (matches(pattern, layer->path) && strcmp(layer->stated, style) != 0)
            return false;
    return true;
}

static void print_line(Text *text, const char *pattern, const ListedLayer *layer) {
    if (layer->stated[0])
        text_printf(text, "shard \"%s\": %s\n", pattern, layer->stated);
    else
        text_printf(text, "# \"%s\" is %s, from the weight that it shares\n", pattern, layer->style);
}

void print_shard_lines(Text *text, const Executable *executable) {
    Map agreements = {.context = text->context};
    VEC_EACH (layer, &executable->layers) {
        const char *pattern = path_pattern(text->context, layer->path);
        const bool *known = map_get(&agreements, pattern);
        bool agree = known ? *known : !strchr(pattern, '*') || all_agree(executable, pattern, layer->stated);
        if (!known)
            map_put(&agreements, pattern, duplicate(text->context, &agree, 1, sizeof agree));
        if (!known || !agree)
            print_line(text, agree ? pattern : layer->path, layer);
    }
}
