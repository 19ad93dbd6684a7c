/* The files of kernel_src, embedded at build time. */
#ifndef QK_JIT_EMBEDDED_H
#define QK_JIT_EMBEDDED_H

typedef struct qk_embedded_file {
    const char *name, *text;
} qk_embedded_file;

/* Ends with a NULL name. */
extern const qk_embedded_file qk_embedded_files[];

#endif
