// Kernels that are ever launched together are one family, with one entry for all its launches. So each body
// is compiled into one such entry, however many layers there are.
#include "codegen/cuda/parts.h"

typedef struct {
    int parent;    // towards the first of its family
    int arguments; // 0 unless it is a member
    int entry;     // of the family that it is the first of
} FamilyLink;

static int first_of_family(const FamilyLink *links, int kernel) {
    while (links[kernel].parent != kernel)
        kernel = links[kernel].parent;
    return kernel;
}

static FamilyLink *find_families(const Emitter *emitter) {
    const Executable *executable = emitter->executable;
    FamilyLink *links = NEW_ARRAY(emitter->context, FamilyLink, executable->kernels.count);
    for (int i = 0; i < executable->kernels.count; i++)
        links[i].parent = i;
    VEC_EACH (step, &executable->steps) {
        for (int i = 0; i < step_member_count(step); i++) {
            Step member = step_part(step, i);
            links[member.kernel.entry].arguments =
                member.addresses.count + member.sizes.count - KERNEL_OWN_SIZES;
            int own = first_of_family(links, member.kernel.entry);
            int leader = first_of_family(links, step->kernel.entry);
            links[own > leader ? own : leader].parent = own > leader ? leader : own;
        }
    }
    return links;
}

// Gives the kernel's index.
static int print_family(Emitter *emitter, const FamilyLink *links, int count, int first) {
    Context *context = emitter->context;
    Text bodies = {.context = context}, entry = {.context = context};
    text_add(&entry, "(const ScMergedRow *__restrict__ rows, int count) {\n"
                     "    const ScMember member = sc_find_member(rows, count);\n"
                     "    const ScArgument *const a = member.arguments;\n"
                     "    switch (member.kernel) {\n");
    for (int i = first; i < count; i++) {
        if (first_of_family(links, i) != first)
            continue;
        const char *name = emitter->executable->kernels.items[i].name;
        text_printf(&bodies, "SC_FUNCTION void %s_body(const ScExtent blockIdx, const ScExtent gridDim, %s\n",
                    name, emitter->kernel_texts.items[i].definition + strlen("("));
        text_printf(&entry, "    case %d: return %s_body(member.block, member.blocks", i, name);
        for (int argument = 0; argument < links[i].arguments; argument++)
            text_printf(&entry, ", a[%d]", argument);
        text_add(&entry, ");\n");
    }
    text_add(&entry, "    }\n}\n");
    const KernelText *leader = &emitter->kernel_texts.items[first];
    text_add(&bodies, leader->qualifiers);
    KernelText text = {format_string(context, "merged_%s", leader->kind), text_string(&bodies),
                       text_string(&entry), .is_launched = true};
    const KernelEntry *member = &emitter->executable->kernels.items[first];
    return emit_kernel_text(emitter, text,
                            (KernelEntry){.block_threads = member->block_threads, .waits = member->waits});
}

void print_merged_kernels(Emitter *emitter) {
    Executable *executable = emitter->executable;
    int count = executable->kernels.count;
    FamilyLink *links = find_families(emitter);
    for (int i = 0; i < count; i++) {
        if (!links[i].arguments)
            continue;
        emitter->uses[LIBRARY_MERGED] = true;
        emitter->kernel_texts.items[i].is_launched = false;
        if (links[i].parent == i)
            links[i].entry = print_family(emitter, links, count, i);
    }
    VEC_EACH (step, &executable->steps) {
        if (step_member_count(step))
            step->kernel.entry = links[first_of_family(links, step->kernel.entry)].entry;
        else if (step->kind == STEP_KERNEL)
            emitter->kernel_texts.items[step->kernel.entry].is_launched = true;
    }
}
