// Gives each layer the style of the last `shard` line that names it.
//
// The layers' paths form a tree by their components, so a line costs only what it matches.
#include "frontend/elaborator.h"

#include <inttypes.h>

typedef struct {
    const Statement *statement;
    const Site *site;
    StyleKind kind;
    const Argument *parts; // NULL unless it is a column with parts
    bool matched;
    const Layer *unfit; // one that the pattern names, and the style does not apply to
    bool names_group;
} ShardLine;

typedef struct PathNode {
    struct PathNode *first_child, *sibling;
    Layer *layer;
    const ShardLine *line;
} PathNode;

typedef struct {
    Elaborator *elaborator;
    PathNode root;
    Map branches; // by parent and component
} PathTree;

static size_t component_length(const char *path) {
    return strcspn(path, ".");
}

// NULL after the last one.
static const char *next_component(const char *path) {
    const char *dot = strchr(path, '.');
    return dot ? dot + 1 : NULL;
}

static bool is_wildcard(const char *pattern) {
    return pattern[0] == '*' && component_length(pattern) == 1;
}

static PathNode *child(PathTree *tree, PathNode *parent, const char *component, bool create) {
    struct {
        const PathNode *parent;
        char name[MAX_PATH_BYTES];
    } key;
    size_t length = component_length(component);
    key.parent = parent;
    memcpy(key.name, component, length);
    PathNode *branch = map_find(&tree->branches, &key, sizeof key.parent + length);
    if (!branch && create) {
        branch = NEW(tree->elaborator->scratch, PathNode);
        branch->sibling = parent->first_child;
        parent->first_child = branch;
        *map_slot(&tree->branches, &key, sizeof key.parent + length) = branch;
    }
    return branch;
}

static PathNode *add_layer(PathTree *tree, Layer *layer, Position at) {
    PathNode *branch = &tree->root;
    for (const char *component = layer->path; component; component = next_component(component)) {
        spend(tree->elaborator, at, HEAVY_STEPS / 4);
        branch = child(tree, branch, component, true);
    }
    branch->layer = layer;
    return branch;
}

static bool style_applies(StyleKind style, const Layer *layer) {
    return style == STYLE_REPLICATE || layer->kind == (style == STYLE_VOCAB ? LAYER_EMBEDDING : LAYER_LINEAR);
}

static void match(PathTree *tree, PathNode *branch, const char *pattern, ShardLine *line) {
    spend(tree->elaborator, line->statement->at,
          HEAVY_STEPS / 4 + (pattern ? (int64_t)component_length(pattern) / 32 : 0));
    if (pattern && is_wildcard(pattern)) {
        for (PathNode *each = branch->first_child; each; each = each->sibling)
            match(tree, each, next_component(pattern), line);
    } else if (pattern) {
        PathNode *named = child(tree, branch, pattern, false);
        if (named)
            match(tree, named, next_component(pattern), line);
    } else if (!branch->layer) {
        line->names_group = true;
    } else if (!style_applies(line->kind, branch->layer)) {
        line->unfit = branch->layer;
    } else {
        branch->line = line;
        line->matched = true;
    }
}

// Writes the path with a wildcard wherever the pattern has one.
static void generalize(char *result, const char *path, const char *pattern) {
    for (; path; path = next_component(path)) {
        bool wild = pattern && is_wildcard(pattern);
        result = mempcpy(result, wild ? "*" : path, wild ? 1 : component_length(path));
        *result++ = next_component(path) ? '.' : '\0';
        pattern = pattern ? next_component(pattern) : NULL;
    }
}

static const char *nearest_path(Elaborator *elaborator, const ShardLine *line) {
    const char *pattern = line->statement->name->text, *example = NULL;
    Suggestion suggestion = {.wanted = pattern};
    int64_t effort = 0;
    char candidate[MAX_PATH_BYTES + 1];
    VEC_EACH (layer, &elaborator->model->layers) {
        if (!style_applies(line->kind, *layer))
            continue;
        example = example ? example : (*layer)->path;
        generalize(candidate, (*layer)->path, pattern);
        offer_bounded(&suggestion, candidate, &effort);
        if (suggestion.best == candidate)
            suggestion.best = format_string(elaborator->scratch, "%s", candidate);
    }
    if (suggestion.best || !example)
        return suggestion_text(elaborator->scratch, &suggestion);
    return format_string(elaborator->scratch,
                         "; a pattern is a whole path, such as '%s', and * stands for one whole component",
                         example);
}

_Noreturn static void refuse_line(Elaborator *elaborator, const ShardLine *line) {
    static const char *const kinds[] = {
        [LAYER_LINEAR] = "a linear layer", [LAYER_EMBEDDING] = "an embedding", [LAYER_NORM] = "a norm"};
    const Node *pattern = line->statement->name;
    if (line->unfit)
        FAIL(elaborator, pattern->at,
             "the pattern \"%s\" matches no layer that '%s' applies to: %s is %s, not %s", pattern->text,
             style_name(line->kind), line->unfit->path, kinds[line->unfit->kind],
             kinds[line->kind == STYLE_VOCAB ? LAYER_EMBEDDING : LAYER_LINEAR]);
    if (line->names_group)
        FAIL(elaborator, pattern->at,
             "the pattern \"%s\" matches no layer, only a module or an array; name the layers inside, as in "
             "\"%s.*\"",
             pattern->text, pattern->text);
    FAIL(elaborator, pattern->at, "the pattern \"%s\" matches no layer%s", pattern->text,
         nearest_path(elaborator, line));
}

static ShardLine *read_line(Elaborator *elaborator, const Statement *statement) {
    const char *styles[STYLE_VOCAB + 1];
    for (int i = 0; i < COUNT_OF(styles); i++)
        styles[i] = style_name((StyleKind)i);
    if (strlen(statement->name->text) > MAX_PATH_BYTES)
        FAIL(elaborator, statement->name->at, "this pattern is longer than %d bytes", MAX_PATH_BYTES);
    ShardLine *line = NEW(elaborator->scratch, ShardLine);
    line->statement = statement;
    line->site = site_here(elaborator, statement->at);
    line->kind =
        (StyleKind)choose_word(elaborator, statement->value, "style", (Formals){styles, COUNT_OF(styles), 0});
    bool is_column = line->kind == STYLE_COLUMN;
    Formals formals = FORMALS(0, "parts");
    const Argument *parts =
        bind_arguments(elaborator, statement->value, styles[line->kind], is_column ? formals : (Formals){0});
    if (is_column && parts->datum.kind != DATUM_NONE)
        line->parts = parts;
    return line;
}

static Sizes part_lengths(Elaborator *elaborator, const Layer *layer, const Argument *parts) {
    Graph *graph = elaborator->graph;
    Size features = layer->weight->shape.sizes[layer->output_axis];
    bool equal = parts->datum.kind == DATUM_INTEGER;
    int64_t count = equal ? parts->datum.integer : parts->datum.count;
    if (count < 1 || count > MAX_SPLIT_PARTS)
        refuse_argument(elaborator, parts,
                        format_string(elaborator->scratch,
                                      "a count from 1 to %d, or a list of that many sizes", MAX_SPLIT_PARTS));
    spend(elaborator, parts->at, count * HEAVY_STEPS);
    locate(elaborator, parts->at);
    Sizes lengths = {0};
    if (equal) {
        Size length = graph_divide(graph, features, graph_size(graph, count));
        if (!length)
            GRAPH_ERROR(graph, "the %s output features of %s do not make %" PRId64 " equal parts",
                        size_text(features), layer->path, count);
        while (lengths.count < count)
            VEC_PUSH(elaborator->context, &lengths, length);
        return lengths;
    }
    lengths = as_sizes(elaborator, parts);
    Size total = graph_size(graph, 0);
    VEC_EACH (length, &lengths) {
        graph_require(graph, *length, true);
        total = size_add(total, *length);
    }
    if (total != features)
        GRAPH_ERROR(graph, "the parts add up to %s, but %s has %s output features", size_text(total),
                    layer->path, size_text(features));
    return lengths;
}

void apply_shard_lines(Elaborator *elaborator, const Statements *lines) {
    Model *model = elaborator->model;
    model->has_shard_lines = lines->count > 0;
    if (!model->has_shard_lines)
        return;
    PathTree tree = {.elaborator = elaborator, .branches.context = elaborator->scratch};
    PathNode **leaves = NEW_ARRAY(elaborator->scratch, PathNode *, model->layers.count);
    for (int i = 0; i < model->layers.count; i++)
        leaves[i] = add_layer(&tree, model->layers.items[i], lines->items[0]->at);
    VEC_EACH (statement, lines) {
        ShardLine *line = read_line(elaborator, *statement);
        match(&tree, &tree.root, (*statement)->name->text, line);
        if (!line->matched)
            refuse_line(elaborator, line);
    }
    // Parts need only fit the layers that no later line takes.
    for (int i = 0; i < model->layers.count; i++) {
        const ShardLine *line = leaves[i]->line;
        Layer *layer = leaves[i]->layer;
        if (line)
            layer->style =
                (Style){line->kind, line->parts ? part_lengths(elaborator, layer, line->parts) : (Sizes){0},
                        line->site};
    }
}
