"""The names under which other systems know the operators that Plait must cover."""

LISTED = {
    "Jittor": """
        abs neg exp log sqrt ceil floor round sin cos tan asin acos atan sinh cosh tanh asinh acosh
        atanh sigmoid erf erfinv logical_not bitwise_not cast nonzero maximum minimum add sub mul
        div floor_divide le_tensor lt_tensor ge_tensor gt_tensor eq_tensor ne_tensor logical_and
        logical_or logical_xor bitwise_and_tensor bitwise_or_tensor bitwise_xor_tensor
        pow_tensor_tensor expand matmul batch_matmul convolution convolution_backward reduce_sum
        amax amin mean prod triu s_where random normal permute max_pool2d_with_indices
        max_pool2d_with_indices_backward avgpool2d avgpool2d_backward flip cat gather cumsum index
        scatter strided_slice_assign_v2 slice_v2 index_put_impl range relu dropout dropout_backward
        leaky_relu leaky_relu_backward uniform silu silu_backward sigmoid_backward embedding
        embedding_dense_backward masked_scatter masked_select split_with_size flash_attention_score
        flash_attention_score_grad softmax softmax_backward batch_norm batch_norm_backward
        layer_norm apply_rotary_pos_emb stack nan_to_num
    """,
    "Paddle": """
        arange add subtract multiply divide less_than less_equal equal not_equal greater_equal
        greater_than bitwise_and bitwise_not bitwise_or bitwise_xor exp scale matmul expand sum abs
        assign assign_value concat elementwise_pow floor gather gather_nd log logical_and
        logical_or logical_xor logical_not max min maximum minimum argmax argmin pow prod roll
        scatter scatter_nd_add tile transpose pad cumsum put_along_axis sin cos where split
        split_with_num reshape erf tanh cast sign slice uniform shape shape64 full full_int_array
        full_with_tensor if while rsqrt sqrt builtin.combine builtin.slice builtin.split feed fetch
        builtin.set_parameter builtin.parameter builtin.constant data builtin.shadow_output sigmoid
        reduce_as variance conv2d pad3d nearest_interp squeeze unsqueeze select_input
        top_p_sampling tril triu cf.yield increment_
    """,
    "Caffe2": """
        Exp Log Log1p Sin Asin Cos Acos Tan Atan Sinh Cosh SinCos Tanh Abs Sqr Sqrt Rsqrt Cube Cbrt
        Neg Sign Not Powx Inv Erf CdfNorm Set Scale Add Sub Mul Div Min Max And Or Xor BitwiseAnd
        BitwiseOr BitwiseXor EQ NE LT LE GT GE Axpy Axpby
    """,
    "CINN": """
        Compute CallLowered CallExtern_value CallExtern_outputs
    """,
    "Jittor's meta-operators": """
        reindex reindex_reduce
    """,
}
