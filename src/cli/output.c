/* Results, progress and help. */
#include "base/text.h"
#include "cli/arguments.h"

#include <stdarg.h>
#include <stdlib.h>

qk_status qk_cli_print_json(json_t *result) {
    char *text = json_dumps(result, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(7));
    json_decref(result);
    if (!text) return QK_FAIL(QK_ERR_OUT_OF_MEMORY, "cannot put the result into JSON");
    puts(text);
    free(text);
    return QK_OK;
}

/* Bytes of the printable UTF-8 character at `text`; 0 for a control character or a byte that starts none. */
static size_t printable_length(const char *text) {
    static const uint32_t least[] = {0, 0, 0xA0, 0x800, 0x10000}; /* U+0080 to U+009F are controls too */
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80) return bytes[0] >= ' ' && bytes[0] != 0x7F;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8) return 0;
    const size_t length = 2U + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    uint32_t code = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    return code >= least[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) ? length : 0;
}

/* NULL for want of memory. Characters in `kept` stay as they are. */
static char *escape(const char *text, const char *kept) {
    qk_text escaped = {0};
    while (*text) {
        const size_t length = strchr(kept, *text) ? 1 : printable_length(text);
        if (length) qk_text_append(&escaped, text, length);
        else qk_text_printf(&escaped, "\\x%02x", (unsigned char)*text);
        text += length ? length : 1;
    }
    char *string = NULL;
    return qk_text_finish(&escaped, &string) == QK_OK ? string : NULL;
}

static void print_escaped(FILE *stream, const char *text, const char *kept) {
    char *escaped = escape(text, kept);
    fputs(escaped ? escaped : "(out of memory)", stream);
    free(escaped);
}

void qk_cli_print_name(FILE *stream, const char *name) { print_escaped(stream, name, ""); }
void qk_cli_print_message(FILE *stream, const char *message) { print_escaped(stream, message, "\n\t"); }

json_t *qk_cli_json_string(const char *text) {
    if (!text) return json_null();
    json_t *string = json_string(text);
    if (string) return string;
    char *escaped = escape(text, "");
    string = json_string(escaped);
    free(escaped);
    return string;
}

void qk_cli_progress(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(arguments);
}

/* Each line of `lines`, after "  " and, if there is a command, its name. */
static void print_lines(const char *heading, const char *command, const char *lines) {
    printf("\n%s:\n", heading);
    do {
        const size_t length = strcspn(lines, "\n");
        if (command) printf("  qkiln %s %.*s\n", command, (int)length, lines);
        else printf("  %.*s\n", (int)length, lines);
        lines += length + (lines[length] != '\0');
    } while (*lines);
}

static void print_option(const qk_cli_option *option) {
    enum { HELP_COLUMN = 22 };
    int width = printf("  ");
    if (option->letter) width += printf("-%c, ", option->letter);
    width += printf("--%s %s", option->name, option->value ? option->value : "");
    printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", option->help);
}

void qk_cli_print_help(const qk_cli *cli) {
    const qk_cli_command *command = cli->command;
    printf("qkiln %s: %s\n", command->name, command->summary);
    print_lines("Usage", command->name, command->usage);
    if (command->description) printf("\n%s\n", command->description);
    printf("\nOptions:\n");
    for (int i = 0; i < cli->option_count; i++) print_option(cli->options[i]);
    print_lines("Examples", NULL, command->examples);
}
