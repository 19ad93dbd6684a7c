#include "plan/plan.h"

#include <stdio.h>
#include <stdlib.h>

static const char *teams_word(const qk_tiling *tiling) { return tiling->abreast ? "abreast" : "k_warps"; }

void qk_plan_to_text(const qk_plan *plan, char text[QK_PLAN_TEXT_BYTES]) {
    const qk_tiling *tiling = &plan->tiling;
    (void)snprintf(text, QK_PLAN_TEXT_BYTES, "%s tokens=%d strips=%d n_warps=%d %s=%d sums=%d split=%d stages=%d",
                   qk_uses_wgmma(tiling) ? "wgmma" : "mma", tiling->tokens, tiling->strips, tiling->n_warps,
                   teams_word(tiling), tiling->k_warps * plan->teams, tiling->scale_on_sums, plan->split, plan->stages);
}

/* Reads "name=number" and one space after it. */
static bool read_field(const char **text, const char *name, int *value) {
    const size_t length = strlen(name);
    if (strncmp(*text, name, length) != 0 || (*text)[length] != '=') return false;
    const char *digits = *text + length + 1;
    char *end = NULL;
    const long number = strtol(digits, &end, 10);
    if (end == digits || number < 0 || number > 4096) return false;
    *value = (int)number;
    *text = *end == ' ' ? end + 1 : end;
    return true;
}

bool qk_plan_from_text(const char *text, qk_plan *plan) {
    qk_tiling *tiling = &plan->tiling;
    int sums = 0;
    *plan = (qk_plan){0};
    const bool mma = strncmp(text, "mma ", 4) == 0;
    if (!mma && strncmp(text, "wgmma ", 6) != 0) return false;
    text = strchr(text, ' ') + 1;
    tiling->abreast = !mma && strstr(text, " abreast=");
    const bool complete = read_field(&text, "tokens", &tiling->tokens) &&
                          read_field(&text, "strips", &tiling->strips) &&
                          read_field(&text, "n_warps", &tiling->n_warps) &&
                          read_field(&text, teams_word(tiling), &tiling->k_warps) && read_field(&text, "sums", &sums) &&
                          read_field(&text, "split", &plan->split) && read_field(&text, "stages", &plan->stages);
    tiling->scale_on_sums = sums != 0;
    tiling->stages = mma ? plan->stages : 0;
    plan->teams = mma ? 1 : tiling->k_warps; /* the text has one number for these and the mma loop's k_warps */
    if (!mma) tiling->k_warps = 1;
    return complete && *text == '\0';
}
