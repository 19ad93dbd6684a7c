#include "jit/include.h"

#include "jit/embedded.h"

static const char include_start[] = "#include \"", pragma_once[] = "#pragma once";

static bool starts_with(const char *line, const char *start) { return strncmp(line, start, strlen(start)) == 0; }

static const char *next_line(const char *line) {
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

/* NULL unless the line includes an embedded file. Any other #include is left for the compiler to refuse. */
static const qk_embedded_file *included_by(const char *line) {
    if (!starts_with(line, include_start)) return NULL;
    const char *name = line + strlen(include_start);
    for (const qk_embedded_file *file = qk_embedded_files; file->name; file++)
        if (starts_with(name, file->name) && name[strlen(file->name)] == '"') return file;
    return NULL;
}

enum { MAX_FILES = 128 };

/* NOLINTNEXTLINE(misc-no-recursion): each file is entered once. */
static void append_file(qk_text *text, const char *name, const char *body, bool seen[MAX_FILES]) {
    for (const char *line = body; *line; line = next_line(line)) {
        const qk_embedded_file *file = included_by(line);
        if (!file || seen[file - qk_embedded_files]) continue;
        seen[file - qk_embedded_files] = true;
        append_file(text, file->name, file->text, seen);
    }
    qk_text_printf(text, "#line 1 \"%s\"\n", name);
    for (const char *line = body; *line; line = next_line(line)) {
        if (!included_by(line) && !starts_with(line, pragma_once)) qk_text_append(text, line, strcspn(line, "\n"));
        qk_text_append(text, "\n", 1);
    }
}

void qk_append_with_includes(qk_text *text, const char *name, const char *body) {
    bool seen[MAX_FILES] = {false};
    append_file(text, name, body, seen);
}
