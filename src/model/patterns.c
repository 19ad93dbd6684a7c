/* Patterns are read straight from their text. Each piece takes the set of places in the name where a match may have
 * got to, and gives the set after it, so nothing backtracks. */
#include "model/patterns.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 4, MAX_NAME = 64 * WORDS - 1, MAX_DEPTH = 16 };

typedef struct places {
    uint64_t words[WORDS];
} places;

static void add(places *set, size_t at) { set->words[at / 64] |= UINT64_C(1) << at % 64; }
static bool has(const places *set, size_t at) { return set->words[at / 64] >> at % 64 & 1; }
static bool is_empty(const places *set) { return !(set->words[0] | set->words[1] | set->words[2] | set->words[3]); }

/* Removes the first place, if there is one. */
static bool take(places *set, size_t *at) {
    for (size_t i = 0; i < WORDS; i++) {
        if (!set->words[i]) continue;
        *at = 64 * i + (size_t)__builtin_ctzll(set->words[i]);
        set->words[i] &= set->words[i] - 1;
        return true;
    }
    return false;
}

/* Adds `more` to `all`, and returns those that were new. */
static places merge(places *all, places more) {
    for (int i = 0; i < WORDS; i++) {
        more.words[i] &= ~all->words[i];
        all->words[i] |= more.words[i];
    }
    return more;
}

typedef struct matcher {
    const char *name, *at; /* `at` moves through the pattern */
    size_t length;
    int64_t steps_left;
    int depth;
    bool bad;
} matcher;

static bool stopped(const matcher *m) { return m->bad || m->steps_left < 0; }

static bool skip(matcher *m, const char *text) {
    if (*m->at != *text || strncmp(m->at, text, strlen(text)) != 0) return false;
    m->at += strlen(text);
    return true;
}

static bool is_in_words(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

/* One character, escape or range of the pattern. */
static bool single_admits(matcher *m, unsigned char letter, bool in_class) {
    const bool escaped = *m->at == '\\';
    const unsigned char own = (unsigned char)m->at[escaped];
    m->bad |= !own;
    if (!own) return false;
    m->at += 1 + escaped;
    m->steps_left--;
    if (!escaped && in_class && m->at[0] == '-' && m->at[1] && m->at[1] != ']') {
        m->at += 2;
        return letter >= own && letter <= (unsigned char)m->at[-1];
    }
    if (!escaped || !isalnum(own)) return letter == own || (own == '.' && !escaped && !in_class);
    const bool negated = isupper(own);
    if (tolower(own) == 'd') return (isdigit(letter) != 0) != negated;
    if (tolower(own) == 's') return (isspace(letter) != 0) != negated;
    m->bad |= tolower(own) != 'w';
    return is_in_words((char)letter) != negated;
}

static bool admits(matcher *m, unsigned char letter) {
    if (!skip(m, "[")) return single_admits(m, letter, false);
    const bool negated = skip(m, "^");
    bool admitted = false;
    do admitted |= single_admits(m, letter, true);
    while (!m->bad && !skip(m, "]"));
    return admitted != negated;
}

// NOLINTBEGIN(misc-no-recursion): the depth is bounded
static places alternatives(matcher *m, places from);

static places group(matcher *m, places from) {
    m->bad |= ++m->depth > MAX_DEPTH;
    const places to = m->bad ? from : alternatives(m, from);
    m->bad |= !skip(m, ")");
    m->depth--;
    return to;
}

static places look_ahead(matcher *m, places from, bool wanted) {
    const char *start = m->at;
    places to = group(m, (places){0});
    for (size_t at = 0; !stopped(m) && take(&from, &at);) {
        places one = {0};
        add(&one, at);
        m->at = start;
        one = group(m, one);
        if (is_empty(&one) != wanted) add(&to, at);
    }
    return to;
}

static places look_behind(matcher *m, places from, bool wanted) {
    places everywhere = {0}, to = {0};
    for (size_t at = 0; at <= m->length; at++) add(&everywhere, at);
    m->steps_left -= (int64_t)m->length;
    const places ends = group(m, everywhere);
    for (size_t at = 0; take(&from, &at);)
        if (has(&ends, at) == wanted) add(&to, at);
    return to;
}

static places word_edges(matcher *m, places from, bool wanted) {
    places to = {0};
    for (size_t at = 0; take(&from, &at); m->steps_left--)
        if (((at && is_in_words(m->name[at - 1])) != is_in_words(m->name[at])) == wanted) add(&to, at);
    return to;
}

static places atom(matcher *m, places from) {
    places to = {0};
    const char *start = m->at;
    m->steps_left--;
    if (skip(m, "(?=") || skip(m, "(?!")) return look_ahead(m, from, start[2] == '=');
    if (skip(m, "(?<=") || skip(m, "(?<!")) return look_behind(m, from, start[3] == '=');
    if (skip(m, "\\b") || skip(m, "\\B")) return word_edges(m, from, start[1] == 'b');
    if (skip(m, "(?:") || skip(m, "(")) return group(m, from);
    const bool at_start = skip(m, "^") || skip(m, "\\A");
    if (at_start || skip(m, "$") || skip(m, "\\Z")) {
        const size_t end = at_start ? 0 : m->length;
        if (has(&from, end)) add(&to, end);
        return to;
    }
    m->bad |= *start == '*' || *start == '+' || *start == '?';
    if (is_empty(&from)) admits(m, 0); /* only to pass it */
    for (size_t at = 0; take(&from, &at);) {
        m->at = start;
        if (admits(m, (unsigned char)m->name[at]) && at < m->length) add(&to, at + 1);
    }
    return to;
}

static long read_count(matcher *m, long absent) {
    if (!isdigit((unsigned char)*m->at)) return absent;
    char *end = NULL;
    const long count = strtol(m->at, &end, 10);
    m->steps_left -= end - m->at;
    m->at = end;
    return count <= MAX_NAME ? count : MAX_NAME + 1;
}

/* Whether a repeat is lazy does not change whether there is a match. */
static bool read_repeat(matcher *m, long *least, long *most) {
    if (skip(m, "{")) {
        *least = read_count(m, 0);
        *most = skip(m, ",") ? read_count(m, MAX_NAME) : *least;
        m->bad |= !skip(m, "}");
    } else if (skip(m, "*") || skip(m, "+") || skip(m, "?")) {
        *least = m->at[-1] == '+';
        *most = m->at[-1] == '?' ? 1 : MAX_NAME;
    } else {
        return false;
    }
    skip(m, "?");
    return true;
}

static places repeated_atom(matcher *m, places from) {
    const char *start = m->at;
    places latest = atom(m, from);
    long least = 0, most = 0;
    if (!read_repeat(m, &least, &most)) return latest;
    const char *end = m->at;
    places all = least ? (places){0} : from;
    for (long count = 1; count <= most && !stopped(m) && !is_empty(&latest); count++) {
        if (count >= least) latest = merge(&all, latest);
        m->at = start;
        latest = atom(m, latest);
    }
    m->at = end;
    return all;
}

static places alternatives(matcher *m, places from) {
    places all = {0};
    do {
        places reached = from;
        m->steps_left--;
        while (!stopped(m) && *m->at && *m->at != '|' && *m->at != ')') reached = repeated_atom(m, reached);
        merge(&all, reached);
    } while (!stopped(m) && skip(m, "|"));
    return all;
}
// NOLINTEND(misc-no-recursion)

qk_status qk_regex_matches(qk_settings *settings, qk_setting where, const char *regex, const char *name,
                           bool *matches) {
    matcher m = {.name = name, .at = regex, .length = strlen(name), .steps_left = settings->steps_left};
    if (m.length > MAX_NAME)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: the name %s is longer than the limit of %d bytes for a pattern",
                             where.folder, name, MAX_NAME);
    const places ends = alternatives(&m, (places){{1}});
    *matches = !is_empty(&ends);
    QK_TRY(qk_settings_spend(settings, (size_t)(settings->steps_left - m.steps_left)));
    if (!m.bad && !*m.at) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s/%s: %s has the pattern '%s', which is not valid or not supported",
                         where.folder, where.file, where.key, regex);
}

/* Whether the glob matches from the start of `name` to the end of one of its parts. */
static bool glob_starts(const char *glob, const char *name) {
    const char *after_star = NULL, *retry = NULL;
    while (*glob || (*name && *name != '.')) {
        if (*glob == '*') {
            after_star = ++glob;
            retry = name;
        } else if (*glob && *glob == *name) {
            glob++;
            name++;
        } else if (retry && *retry) {
            glob = after_star;
            name = ++retry;
        } else {
            return false;
        }
    }
    return true;
}

static bool glob_matches_parts(const char *glob, const char *name) {
    for (const char *part = name; *part; part++)
        if ((part == name || part[-1] == '.') && glob_starts(glob, part)) return true;
    return false;
}

/* Most entries are ruled out by their text before any star. */
static qk_status entry_names_parts(qk_settings *settings, const char *entry, const char *name, bool *named) {
    const size_t length = strlen(name);
    if (!memmem(name, length, entry, strcspn(entry, "*"))) return QK_OK;
    QK_TRY(qk_settings_spend(settings, length));
    *named = glob_matches_parts(entry, name);
    return QK_OK;
}

static qk_status list_names(qk_settings *settings, qk_setting list, qk_naming naming, const char *name, bool *named) {
    for (size_t i = 0; i < json_array_size(list.value) && !*named; i++) {
        const json_t *item = json_array_get(list.value, i);
        const char *entry = json_string_value(item);
        if (!entry) return QK_SETTING_FAIL(QK_ERR_MALFORMED, list, "must list strings");
        QK_TRY(qk_settings_spend(settings, 1 + json_string_length(item) / 64));
        if (naming == QK_NAMING_EXACT) *named = strcmp(entry, name) == 0;
        else if (strncmp(entry, "re:", 3) == 0) QK_TRY(qk_regex_matches(settings, list, entry + 3, name, named));
        else if (naming == QK_NAMING_PARTS) QK_TRY(entry_names_parts(settings, entry, name, named));
    }
    return QK_OK;
}

qk_status qk_list_names(qk_settings *settings, qk_setting list, qk_naming naming, const char *name, bool *named) {
    static const char *const spellings[][2] = {{"language_model.model.", "model.language_model."},
                                               {"model.language_model.", "language_model.model."},
                                               {"language_model.lm_head", "lm_head"}};
    *named = false;
    if (list.value && !json_is_array(list.value)) return QK_SETTING_FAIL(QK_ERR_MALFORMED, list, "must be a list");
    QK_TRY(list_names(settings, list, naming, name, named));
    for (size_t i = 0; i < QK_COUNT_OF(spellings) && !*named; i++) {
        const size_t length = strlen(spellings[i][0]);
        if (strncmp(name, spellings[i][0], length) != 0) continue;
        char other[MAX_NAME + 1];
        snprintf(other, sizeof other, "%s%s", spellings[i][1], name + length);
        QK_TRY(list_names(settings, list, naming, other, named));
    }
    return QK_OK;
}
