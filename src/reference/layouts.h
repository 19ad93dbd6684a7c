/* Where each checkpoint layout keeps one code, scale or zero. The source points to host memory. */
#ifndef QK_REFERENCE_LAYOUTS_H
#define QK_REFERENCE_LAYOUTS_H

#include "problem/problem.h"

/* Each is a matrix, shaped as in QK_LAYOUT_PLAIN. The last two are those of integer scale types. */
typedef enum qk_field {
    QK_FIELD_CODE,
    QK_FIELD_SCALE,
    QK_FIELD_ZERO,
    QK_FIELD_SUPER_SCALE,
    QK_FIELD_SUPER_ZERO,
    QK_FIELDS
} qk_field;

typedef struct qk_field_shape {
    const char *name;
    qk_type type; /* QK_TYPE_NONE, with no rows, where the problem lacks the field */
    int64_t rows, columns;
} qk_field_shape;

qk_field_shape qk_field_shape_of(const qk_problem *problem, qk_field field);

/* One field of a source whose layout can hold the problem. */
typedef struct qk_field_view {
    qk_field field;
    qk_field_shape shape;
    qk_layout layout;
    int bits;
    bool packed; /* into streams, as codes and integer zeros are */
    const uint8_t *tensor;
} qk_field_view;

qk_field_view qk_view_of(const qk_problem *problem, const qk_source *source, qk_field field);

/* An element's bits, as QK_LAYOUT_PLAIN would hold them. */
uint32_t qk_read_field(const qk_field_view *view, int64_t row, int64_t column);
/* For a view of memory that may be written. */
void qk_write_field(const qk_field_view *view, int64_t row, int64_t column, uint32_t bits);

#endif
