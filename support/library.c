#include "support/library.h"

#include "support/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sched.h>
#include <sys/param.h>

static bool says_absent(const char *reason, const char *file) {
    return starts_with(reason, file) && ends_with(reason, strerror(ENOENT));
}

static const char *file_of(void *handle, const char *otherwise) {
    struct link_map *loaded = NULL;
    return dlinfo(handle, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_name : otherwise;
}

// Under OMP_PROC_BIND or OMP_PLACES, loading OpenMP binds this thread to one core. The ranks that it starts
// would all share that core.
static void *open_library(const char *file, int flags) {
    cpu_set_t cores, now;
    const bool knows_cores = sched_getaffinity(0, sizeof cores, &cores) == 0;
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE | flags);
    if (knows_cores && sched_getaffinity(0, sizeof now, &now) == 0 && !CPU_EQUAL(&cores, &now))
        sched_setaffinity(0, sizeof cores, &cores);
    return handle;
}

const char *library_find(const char *name, bool may_load) {
    void *handle = open_library(name, may_load ? 0 : RTLD_NOLOAD);
    return handle ? file_of(handle, name) : NULL;
}

const char *library_load(Context *context, const Library *library, void *table) {
    void *handle = NULL;
    const char *reason = NULL;
    for (const char *const *file = library->files; *file && !handle; file++) {
        handle = open_library(*file, 0);
        // A file that is there and does not load says more than one that is absent.
        const char *fault = handle ? NULL : format_string(context, "%s", dlerror());
        if (fault && (!reason || !says_absent(fault, *file)))
            reason = fault;
    }
    if (!handle)
        throw_error(context, "%s was not found (%s); %s", library->title, reason, library->advice);
    const char *path = file_of(handle, library->title);
    for (int i = 0; i < library->symbol_count; i++) {
        const LibrarySymbol *symbol = &library->symbols[i];
        void *function = dlsym(handle, symbol->name);
        if (!function && symbol->older)
            function = dlsym(handle, symbol->older);
        if (!function)
            throw_error(context, "%s (%s) lacks %s; %s", library->title, path, symbol->name, library->advice);
        memcpy((char *)table + symbol->offset, &function, sizeof function);
    }
    return path;
}

static void add_build_id(Text *text, const char *notes, const ElfW(Phdr) * segment) {
    size_t alignment = MAX(segment->p_align, sizeof(ElfW(Word)));
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment->p_memsz;) {
        const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)(notes + at);
        size_t id = roundup(at + sizeof *note + note->n_namesz, alignment);
        for (size_t i = 0; note->n_type == NT_GNU_BUILD_ID && i < note->n_descsz; i++)
            text_printf(text, "%02x", (unsigned char)notes[id + i]);
        at = roundup(id + note->n_descsz, alignment);
    }
}

// The first loaded segment begins with the file's header.
const char *library_own_build(Context *context) {
    static const char inside = 0;
    Dl_info file;
    Text text = {.context = context};
    if (!dladdr(&inside, &file))
        return "";
    const char *start = file.dli_fbase;
    const ElfW(Ehdr) *header = file.dli_fbase;
    const ElfW(Phdr) *first = (const ElfW(Phdr) *)(start + header->e_phoff), *mapped = first;
    while (mapped->p_type != PT_LOAD)
        mapped++;
    for (const ElfW(Phdr) *segment = first; segment < first + header->e_phnum; segment++)
        if (segment->p_type == PT_NOTE)
            add_build_id(&text, start + (segment->p_vaddr - mapped->p_vaddr), segment);
    return text_string(&text);
}

void *library_own_symbol(const char *path, const char *name) {
    void *handle = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (!handle)
        return NULL;
    void *symbol = dlsym(handle, name);
    dlclose(handle);
    return symbol;
}

void *library_symbol_in_use(const char *path, const char *name) {
    void *symbol = dlsym(RTLD_DEFAULT, name);
    return symbol ? symbol : library_own_symbol(path, name);
}
