/* libqkiln_model through its shared library: what a C caller sees and the tool does not show. */
#include "qkiln_model.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

static const char header[] = "{\"a.experts.3.w2.qweight\":{\"dtype\":\"I32\",\"shape\":[1,8],\"data_offsets\":[0,32]},"
                             "\"a.experts.3.w2.scales\":{\"dtype\":\"BF16\",\"shape\":[1,8],\"data_offsets\":[32,48]},"
                             "\"a.experts.3.w2.qzeros\":{\"dtype\":\"I32\",\"shape\":[1,1],\"data_offsets\":[48,52]},"
                             "\"a.experts.3.w2.bias\":{\"dtype\":\"F32\",\"shape\":[8],\"data_offsets\":[52,84]}}";

/* One GPTQ layer of 8 by 8, of the fourth of six experts, with every byte of its data 0x77. The files are gone before
 * it is used. */
static qk_model *open_model(const char *symmetric) {
    char folder[] = "qkiln-model-XXXXXX", config[64], weights[64];
    assert_non_null(mkdtemp(folder));
    snprintf(config, sizeof config, "%s/config.json", folder);
    snprintf(weights, sizeof weights, "%s/model.safetensors", folder);
    FILE *file = fopen(config, "w");
    fprintf(file, "{\"num_experts\": 6, \"quantization_config\": {\"method\": \"gptq\", \"sym\": %s}}", symmetric);
    assert_int_equal(fclose(file), 0);
    const uint64_t length = strlen(header);
    file = fopen(weights, "wb");
    fwrite(&length, sizeof length, 1, file);
    fputs(header, file);
    for (int i = 0; i < 84; i++) fputc(0x77, file);
    assert_int_equal(fclose(file), 0);

    qk_model *model = NULL;
    const qk_status status = qk_model_open(folder, &model);
    assert_int_equal(unlink(config) | unlink(weights) | rmdir(folder), 0);
    assert_int_equal(status, QK_OK);
    return model;
}

static void only_symmetric_zeros_become_a_constant(void **state) {
    (void)state;
    for (int symmetric = 0; symmetric < 2; symmetric++) {
        qk_model *model = open_model(symmetric ? "true" : "false");
        qk_op_desc desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16);
        qk_source source = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL);
        qk_weights_info info = qk_weights_info_default();
        qk_weights *weights = NULL;
        desc.zero = 0;
        desc.flags = QK_OP_BATCH_INVARIANT | QK_OP_ACT_ORDER;
        assert_int_equal(qk_model_read_layer(model, 0, NULL, &weights), QK_OK);
        assert_int_equal(qk_weights_describe(weights, &desc, &source, &info), QK_OK);
        assert_int_equal(desc.zeros, symmetric ? QK_ZEROS_CONSTANT : QK_ZEROS_INT);
        assert_true(symmetric ? desc.zero == 8 && !source.zeros : source.zeros != NULL);
        assert_int_equal(info.scratch_bytes, symmetric ? 64 : 80);
        assert_true(desc.n == 8 && desc.k == 8 && desc.group_size == QK_WHOLE_ROW && source.layout == QK_LAYOUT_GPTQ);
        assert_true(desc.scale_type == QK_F32 && desc.bias_type == QK_F32);
        assert_true(desc.activation == QK_F16 && desc.flags == QK_OP_BATCH_INVARIANT);
        assert_int_equal(info.bias_bytes, 32);
        assert_ptr_equal(info.bias, (const char *)source.codes + 52);
        qk_weights_free(weights);
        qk_model_close(model);
    }
}

static void an_expert_lives_whole_on_one_rank(void **state) {
    (void)state;
    qk_model *model = open_model("true");
    qk_weights *weights = NULL;
    qk_rank rank = qk_rank_for(1, 3);
    assert_int_equal(qk_model_read_layer(model, 0, &rank, &weights), QK_ERR_SIZE);
    for (rank.ep_size = 3; rank.ep_rank < 3; rank.ep_rank++) {
        assert_int_equal(qk_model_read_layer(model, 0, &rank, &weights), QK_OK);
        assert_int_equal(weights != NULL, rank.ep_rank == 1);
        qk_weights_free(weights);
    }
    rank.ep_size = 4;
    assert_int_equal(qk_model_read_layer(model, 0, &rank, &weights), QK_ERR_SIZE);
    assert_non_null(strstr(qk_model_last_error(), "4 ranks do not divide the 6 experts"));
    qk_model_close(model);
}

static void wrong_calls_are_refused(void **state) {
    (void)state;
    qk_model *model = open_model("true"), *other = model;
    qk_layer_info info = qk_layer_info_default();
    assert_int_equal(qk_model_open(NULL, &other), QK_ERR_NULL_POINTER);
    assert_null(other);
    assert_string_equal(qk_model_last_error(), "path is NULL");
    assert_int_equal(qk_model_find_layer(model, "a", NULL), QK_ERR_NULL_POINTER);
    assert_int_equal(qk_model_layer_info(NULL, 0, &info), QK_ERR_NULL_POINTER);
    assert_int_equal(qk_model_layer_info(model, -1, &info), QK_ERR_SIZE);
    assert_int_equal(qk_model_layer_info(model, 1, &info), QK_ERR_SIZE);
    info.size += 8;
    assert_int_equal(qk_model_layer_info(model, 0, &info), QK_ERR_STRUCT_SIZE);
    info.size = 8;
    assert_int_equal(qk_model_layer_info(model, 0, &info), QK_ERR_STRUCT_SIZE);

    qk_weights *weights = NULL, *made = NULL;
    const qk_rank rank = qk_rank_for(2, 2);
    assert_int_equal(qk_model_read_layer(model, 0, &rank, &weights), QK_ERR_SIZE);
    assert_int_equal(qk_model_read_layer(model, 0, NULL, &weights), QK_OK);
    assert_int_equal(qk_weights_slice(weights, 4, 5, 0, 8, &made), QK_ERR_SIZE);
    assert_int_equal(qk_weights_slice(weights, 0, 8, -8, 8, &made), QK_ERR_SIZE);
    assert_int_equal(qk_weights_slice(weights, 0, 8, 0, 4, &made), QK_ERR_UNSUPPORTED);
    assert_int_equal(qk_weights_fuse((const qk_weights *const *)&weights, 0, &made), QK_ERR_SIZE);
    assert_int_equal(qk_weights_pack(weights, NULL, NULL, NULL, NULL, NULL), QK_ERR_NULL_POINTER);
    assert_null(made);
    qk_weights_free(weights);
    qk_weights_free(NULL);
    qk_model_close(NULL);
    qk_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_symmetric_zeros_become_a_constant),
                                       cmocka_unit_test(an_expert_lives_whole_on_one_rank),
                                       cmocka_unit_test(wrong_calls_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
