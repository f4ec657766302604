"""The signatures of ONNX's operators from opset 6 on, in the notation of `_signatures`.

A test checks this table against the definitions in the onnx package.
"""

NEWEST_OPSET = 29

TABLE = """
Abs 6,13 (X:n) (Y:n)
Acos 7,22 (input:f) (output:f)
Acosh 9,22 (input:f) (output:f)
Add 6 (A:n B:n) (C:n) axis:i broadcast=0
Add 7,13,14 (A:n B:n) (C:n)
AffineGrid 20 (theta:f size:i) (grid:f) align_corners=0
And 1 (A:b B:b) (C:b) axis:i broadcast=0
And 7 (A:b B:b) (C:b)
ArgMax 1,11 (data:n) (reduced:i) axis=0 keepdims=1
ArgMax 12,13 (data:n) (reduced:i) axis=0 keepdims=1 select_last_index=0
ArgMin 1,11 (data:n) (reduced:i) axis=0 keepdims=1
ArgMin 12,13 (data:n) (reduced:i) axis=0 keepdims=1 select_last_index=0
Asin 7,22 (input:f) (output:f)
Asinh 9,22 (input:f) (output:f)
Atan 7,22 (input:f) (output:f)
Atanh 9,22 (input:f) (output:f)
Attention 23 (Q:f K:f V:f attn_mask? past_key:f? past_value:f?) (Y:f present_key:f? present_value:f?
    qk_matmul_output:f?) is_causal=0 kv_num_heads:i q_num_heads:i qk_matmul_output_mode=0 scale:f
    softcap=0.0 softmax_precision:i
Attention 24 (Q:f K:f V:f attn_mask? past_key:f? past_value:f? nonpad_kv_seqlen:i?) (Y:f
    present_key:f? present_value:f? qk_matmul_output:f?) is_causal=0 kv_num_heads:i q_num_heads:i
    qk_matmul_output_mode=0 scale:f softcap=0.0 softmax_precision:i
Attention 25 (Q:f K:f V:f attn_mask? past_key:f? past_value:f? nonpad_kv_seqlen:i?) (Y:f
    present_key:f? present_value:f? qk_matmul_output:f?) is_causal=0 kv_num_heads:i
    left_window_size=-1 q_num_heads:i qk_matmul_output_mode=0 right_window_size=-1 scale:f
    softcap=0.0 softmax_precision:i
AveragePool 1 (X:f) (Y:f) kernel_shape:I! pads:I strides:I
AveragePool 7 (X:f) (Y:f) kernel_shape:I! count_include_pad=0 pads:I strides:I
AveragePool 10,11 (X:f) (Y:f) kernel_shape:I! ceil_mode=0 count_include_pad=0 pads:I strides:I
AveragePool 19,22 (X:f) (Y:f) kernel_shape:I! ceil_mode=0 count_include_pad=0 dilations:I pads:I
    strides:I
BatchNormalization 6 (X:f scale:f B:f mean:f var:f) (Y:f mean:f? var:f? saved_mean:f? saved_var:f?)
    epsilon=1e-05 is_test=0 momentum=0.9 spatial=1
BatchNormalization 7 (X:f scale:f B:f mean:f var:f) (Y:f mean:f? var:f? saved_mean:f? saved_var:f?)
    epsilon=1e-05 momentum=0.9 spatial=1
BatchNormalization 9 (X:f scale:f B:f mean:f var:f) (Y:f mean:f? var:f? saved_mean:f? saved_var:f?)
    epsilon=1e-05 momentum=0.9
BatchNormalization 14,15 (X:f scale:f B:f input_mean:f input_var:f) (Y:f running_mean:f?
    running_var:f?) epsilon=1e-05 momentum=0.9 training_mode=0
Bernoulli 15,22 (input:f) (output) dtype:d seed:f
BitCast 26 (input) (output) to:d!
BitShift 11,28 (X:i Y:i) (Z:i) direction:s!
BitwiseAnd 18 (A:i B:i) (C:i)
BitwiseNot 18 (X:i) (Y:i)
BitwiseOr 18 (A:i B:i) (C:i)
BitwiseXor 18 (A:i B:i) (C:i)
BlackmanWindow 17 (size:i) (output:n) output_datatype:d=1 periodic=1
Cast 6,9,13 (input) (output) to:d!
Cast 19,21,23 (input) (output) to:d! saturate=1
Cast 24,25,28 (input) (output) to:d! round_mode=up saturate=1
CastLike 15 (input target_type) (output)
CastLike 19,21,23 (input target_type) (output) saturate=1
CastLike 24,25 (input target_type) (output) round_mode=up saturate=1
CausalConvWithState 27 (input:f weight:f bias:f? past_state:f?) (output:f present_state:f)
    activation=none
CausalConvWithState 29 (input:f weight:f bias:f? past_state:f?) (output:f present_state:f)
    activation=none dilation=1
Ceil 6,13 (X:f) (Y:f)
Celu 12,28 (X:f) (Y:f) alpha=1.0
CenterCropPad 18 (input_data shape:i) (output_data) axes:I
Clip 6 (input:n) (output:n) max=3.4028235e+38 min=-3.4028235e+38
Clip 11,12,13 (input:n min:n? max:n?) (output:n)
Col2Im 18 (input image_shape:i block_shape:i) (output) dilations:I pads:I strides:I
Compress 9,11,28 (input condition:b) (output) axis:i
Concat 4,11,13 (inputs+) (concat_result) axis:i!
ConcatFromSequence 11 (input_sequence) (concat_result) axis:i! new_axis=0
Constant 1,9 () (output) value:t!
Constant 11,12,13,19,21,23,24,25 () (output) value:t! is_value_sparse=0
ConstantOfShape 9,20,21,23,24,25 (input:i) (output) value:t
Conv 1,11,22 (X:f W:f B:f?) (Y:f) dilations:I group=1 kernel_shape:I pads:I strides:I
ConvInteger 10 (x:i w:i x_zero_point:i? w_zero_point:i?) (y:i) dilations:I group=1 kernel_shape:I
    pads:I strides:I
ConvTranspose 1,11,22 (X:f W:f B:f?) (Y:f) dilations:I group=1 kernel_shape:I output_padding:I
    output_shape:I pads:I strides:I
Cos 7,22 (input:f) (output:f)
Cosh 9,22 (input:f) (output:f)
CumProd 26 (x:n axis:i) (y:n) exclusive=0 reverse=0
CumSum 11,14 (x:n axis:i) (y:n) exclusive=0 reverse=0
DFT 17 (input:f dft_length:i?) (output:f) axis=1 inverse=0 onesided=0
DFT 20 (input:f dft_length:i? axis:i?) (output:f) inverse=0 onesided=0
DeformConv 19,22 (X:f W:f offset:f B:f? mask:f?) (Y:f) dilations:I group=1 kernel_shape:I
    offset_group=1 pads:I strides:I
DepthToSpace 1 (input) (output) blocksize:i!
DepthToSpace 11,13,28 (input) (output) blocksize:i! mode=DCR
DequantizeLinear 10 (x:n x_scale:f x_zero_point:n?) (y:f)
DequantizeLinear 13,19 (x:n x_scale:f x_zero_point:n?) (y:f) axis=1
DequantizeLinear 21 (x:n x_scale:f x_zero_point:n?) (y:f) axis=1 block_size=0
DequantizeLinear 23,24,25,28 (x:n x_scale:f x_zero_point:n?) (y:f) axis=1 block_size=0
    output_dtype:d=0
DequantizePacked 29 (x:i) (y:f) format:s! shape:I! output_dtype:d=1
Det 11,22 (X:f) (Y:f)
Div 6 (A:n B:n) (C:n) axis:i broadcast=0
Div 7,13,14 (A:n B:n) (C:n)
Dropout 6 (data:f) (output:f mask?) is_test=0 ratio=0.5
Dropout 7,10 (data:f) (output:f mask?) ratio=0.5
Dropout 12,13,22 (data:f ratio:f? training_mode:b?) (output:f mask?) seed:i
DynamicQuantizeLinear 11 (x:f) (y:i y_scale:f y_zero_point:i)
Einsum 12,28 (Inputs:n+) (Output:n) equation:s!
Elu 6,22 (X:f) (Y:f) alpha=1.0
Equal 1 (A B) (C:b) axis:i broadcast=0
Equal 7,11,13,19 (A B) (C:b)
Erf 9,13 (input:n) (output:n)
Exp 6,13 (input:f) (output:f)
Expand 8,13 (input shape:i) (output)
Expm1 29 (input:f) (output:f)
EyeLike 9,22 (input) (output) dtype:d k=0
Flatten 1,9,11,13,21,23,24,25 (input) (output) axis=1
Floor 6,13 (X:f) (Y:f)
GRU 3 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f?) (Y:f? Y_h:f?) activation_alpha:F
    activation_beta:F activations:S clip:f direction=forward hidden_size:i linear_before_reset=0
    output_sequence=0
GRU 7 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f?) (Y:f? Y_h:f?) activation_alpha:F
    activation_beta:F activations:S clip:f direction=forward hidden_size:i linear_before_reset=0
GRU 14,22 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f?) (Y:f? Y_h:f?) activation_alpha:F
    activation_beta:F activations:S clip:f direction=forward hidden_size:i layout=0
    linear_before_reset=0
Gather 1,11,13 (data indices:i) (output) axis=0
GatherElements 11,13 (data indices:i) (output) axis=0
GatherND 11 (data indices:i) (output)
GatherND 12,13,29 (data indices:i) (output) batch_dims=0
GeGLU 29 (A:f B:f) (Y:f) approximate=none
Gelu 20 (X:f) (Y:f) approximate=none
Gemm 6 (A:n B:n C:n) (Y:n) alpha=1.0 beta=1.0 broadcast=0 transA=0 transB=0
Gemm 7,9 (A:n B:n C:n) (Y:n) alpha=1.0 beta=1.0 transA=0 transB=0
Gemm 11,13,29 (A:n B:n C:n?) (Y:n) alpha=1.0 beta=1.0 transA=0 transB=0
GlobalAveragePool 1,22 (X:f) (Y:f)
GlobalLpPool 2,22 (X:f) (Y:f) p=2
GlobalMaxPool 1,22 (X:f) (Y:f)
Greater 1 (A:n B:n) (C:b) axis:i broadcast=0
Greater 7,9,13 (A:n B:n) (C:b)
GreaterOrEqual 12,16 (A:n B:n) (C:b)
GridSample 16 (X grid:f) (Y) align_corners=0 mode=bilinear padding_mode=zeros
GridSample 20,22 (X grid:f) (Y) align_corners=0 mode=linear padding_mode=zeros
GroupNormalization 18 (X:f scale:f bias:f) (Y:f) num_groups:i! epsilon=1e-05
GroupNormalization 21 (X:f scale:f bias:f) (Y:f) num_groups:i! epsilon=1e-05 stash_type=1
GroupedMatMul 29 (input:f weights:f group_indices:i bias:f?) (output:f) transB=0
HammingWindow 17 (size:i) (output:n) output_datatype:d=1 periodic=1
HammingWindow 29 (size:i) (output:n) alpha=0.54 beta=0.46 output_datatype:d=1 periodic=1
HannWindow 17 (size:i) (output:n) output_datatype:d=1 periodic=1
HardSigmoid 6,22 (X:f) (Y:f) alpha=0.2 beta=0.5
HardSwish 14,22 (X:f) (Y:f)
Hardmax 1,11 (input:f) (output:f) axis=1
Hardmax 13 (input:f) (output:f) axis=-1
Identity 1,13,14,16,19,21,23,24,25 (input) (output)
If 1,11,13,16,19,21,23,24,25 (cond:b) (outputs+) else_branch:g! then_branch:g!
ImageDecoder 20 (encoded_stream:i) (image:i) pixel_format=RGB
InstanceNormalization 6,22 (input:f scale:f B:f) (output:f) epsilon=1e-05
IsInf 10,20 (X:f) (Y:b) detect_negative=1 detect_positive=1
IsNaN 9,13,20 (X:f) (Y:b)
LRN 1,13 (X:f) (Y:f) size:i! alpha=0.0001 beta=0.75 bias=1.0
LSTM 1 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f? initial_c:f? P:f?) (Y:f? Y_h:f? Y_c:f?)
    activation_alpha:F activation_beta:F activations:S clip:f direction=forward hidden_size:i
    input_forget=0 output_sequence=0
LSTM 7 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f? initial_c:f? P:f?) (Y:f? Y_h:f? Y_c:f?)
    activation_alpha:F activation_beta:F activations:S clip:f direction=forward hidden_size:i
    input_forget=0
LSTM 14,22 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f? initial_c:f? P:f?) (Y:f? Y_h:f? Y_c:f?)
    activation_alpha:F activation_beta:F activations:S clip:f direction=forward hidden_size:i
    input_forget=0 layout=0
LayerNormalization 17 (X:f Scale:f B:f?) (Y:f Mean:f? InvStdDev:f?) axis=-1 epsilon=1e-05
    stash_type=1
LeakyRelu 6,16 (X:f) (Y:f) alpha=0.01
Less 1 (A:n B:n) (C:b) axis:i broadcast=0
Less 7,9,13 (A:n B:n) (C:b)
LessOrEqual 12,16 (A:n B:n) (C:b)
LinearAttention 27 (query:f key:f value:f past_state:f? decay:f? beta:f?) (output:f present_state:f)
    kv_num_heads:i! q_num_heads:i! chunk_size=64 scale=0.0 update_rule=gated_delta
LinearAttention 29 (query:f key:f value:f past_state:f? decay:f? beta:f?) (output:f present_state:f
    states:f?) kv_num_heads:i! q_num_heads:i! chunk_size=64 scale=0.0 update_rule=gated_delta
    v_num_heads=0
Log 6,13 (input:f) (output:f)
Log1p 29 (input:f) (output:f)
LogCumSumExp 29 (X:f) (Y:f) axis=0
LogSoftmax 1,11 (input:f) (output:f) axis=1
LogSoftmax 13 (input:f) (output:f) axis=-1
Loop 1 (M:i? cond:b? v_initial+) (v_final_and_scan_outputs+) body:g!
Loop 11,13,16,19,21,23,24,25 (M:i? cond:b? v_initial*) (v_final_and_scan_outputs+) body:g!
LpNormalization 1,22 (input:f) (output:f) axis=-1 p=2
LpPool 2,11 (X:f) (Y:f) kernel_shape:I! p=2 pads:I strides:I
LpPool 18,22 (X:f) (Y:f) kernel_shape:I! ceil_mode=0 dilations:I p=2 pads:I strides:I
MatMul 1,9,13 (A:n B:n) (Y:n)
MatMulInteger 10 (A:i B:i a_zero_point:i? b_zero_point:i?) (Y:i)
Max 6,8,12,13 (data_0:n+) (max:n)
MaxPool 1 (X:n) (Y:n) kernel_shape:I! pads:I strides:I
MaxPool 8 (X:n) (Y:n Indices:i?) kernel_shape:I! pads:I storage_order=0 strides:I
MaxPool 10,11,12,22 (X:n) (Y:n Indices:i?) kernel_shape:I! ceil_mode=0 dilations:I pads:I
    storage_order=0 strides:I
MaxRoiPool 1,22 (X:f rois:f) (Y:f) pooled_shape:I! spatial_scale=1.0
MaxUnpool 9,11,22 (X:f I:i output_shape:i?) (output:f) kernel_shape:I! pads:I strides:I
Mean 6,8,13 (data_0:f+) (mean:f)
MeanVarianceNormalization 9,13 (X:f) (Y:f) axes:I
MeanVarianceNormalization 29 (X:f) (Y:f) axes:I epsilon=1e-09
MelWeightMatrix 17 (num_mel_bins:i dft_length:i sample_rate:i lower_edge_hertz:f upper_edge_hertz:f)
    (output:n) output_datatype:d=1
Min 6,8,12,13 (data_0:n+) (min:n)
Mish 18,22 (X:f) (Y:f)
Mod 10,13,28 (A:n B:n) (C:n) fmod=0
Mul 6 (A:n B:n) (C:n) axis:i broadcast=0
Mul 7,13,14 (A:n B:n) (C:n)
Multinomial 7,22 (input:f) (output:i) dtype:d=6 sample_size=1 seed:f
Neg 6,13 (X:n) (Y:n)
NegativeLogLikelihoodLoss 12,13,22 (input:f target:i weight:f?) (loss:f) ignore_index:i
    reduction=mean
NonMaxSuppression 10,11 (boxes:f scores:f max_output_boxes_per_class:i? iou_threshold:f?
    score_threshold:f?) (selected_indices:i) center_point_box=0
NonZero 9,13 (X) (Y:i)
Not 1 (X:b) (Y:b)
OneHot 9,11,28 (indices:n depth:n values) (output) axis=-1
Optional 15,28 (input?) (output) type:p
OptionalGetElement 15,18,28 (input) (output)
OptionalHasElement 15 (input) (output:b)
OptionalHasElement 18,28 (input?) (output:b)
Or 1 (A:b B:b) (C:b) axis:i broadcast=0
Or 7 (A:b B:b) (C:b)
PRelu 6,7,9,16 (X:n slope:n) (Y:n)
Pack 29 (X:i) (Y:i) axis=-1 bits:i group_size:i output_type=2 radix:i
Pad 2 (data) (output) pads:I! mode=constant value=0.0
Pad 11,13 (data pads:i constant_value?) (output) mode=constant
Pad 18,19,21,23,24,25 (data pads:i constant_value? axes:i?) (output) mode=constant
Pow 1 (X:n Y:n) (Z:n) axis:i broadcast=0
Pow 7,12,13,15 (X:n Y:n) (Z:n)
QLinearConv 10 (x:i x_scale:f x_zero_point:i w:i w_scale:f w_zero_point:i y_scale:f y_zero_point:i
    B:i?) (y:i) dilations:I group=1 kernel_shape:I pads:I strides:I
QLinearMatMul 10,21 (a:n a_scale:f a_zero_point:n b:n b_scale:f b_zero_point:n y_scale:f
    y_zero_point:n) (y:n)
QuantizeLinear 10 (x:n y_scale:n y_zero_point:n?) (y:n)
QuantizeLinear 13 (x:n y_scale:n y_zero_point:n?) (y:n) axis=1
QuantizeLinear 19 (x:n y_scale:n y_zero_point:n?) (y:n) axis=1 saturate=1
QuantizeLinear 21 (x:n y_scale:n y_zero_point:n?) (y:n) axis=1 block_size=0 output_dtype:d=0
    saturate=1
QuantizeLinear 23,24,25,28 (x:n y_scale:n y_zero_point:n?) (y:n) axis=1 block_size=0
    output_dtype:d=0 precision=0 saturate=1
RMSNormalization 23 (X:f scale:f) (Y:f) axis=-1 epsilon=1e-05 stash_type=1
RNN 1 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f?) (Y:f? Y_h:f?) activation_alpha:F
    activation_beta:F activations:S clip:f direction=forward hidden_size:i output_sequence=0
RNN 7 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f?) (Y:f? Y_h:f?) activation_alpha:F
    activation_beta:F activations:S clip:f direction=forward hidden_size:i
RNN 14,22 (X:f W:f R:f B:f? sequence_lens:i? initial_h:f?) (Y:f? Y_h:f?) activation_alpha:F
    activation_beta:F activations:S clip:f direction=forward hidden_size:i layout=0
RandomNormal 1,22 () (output:f) shape:I! dtype:d=1 mean=0.0 scale=1.0 seed:f
RandomNormalLike 1,22 (input) (output:f) dtype:d mean=0.0 scale=1.0 seed:f
RandomUniform 1,22 () (output:f) shape:I! dtype:d=1 high=1.0 low=0.0 seed:f
RandomUniformLike 1,22 (input) (output:f) dtype:d high=1.0 low=0.0 seed:f
Range 11 (start:n limit:n delta:n) (output:n)
Range 27 (start:n limit:n delta:n) (output:n) stash_type=1
Reciprocal 6,13 (X:f) (Y:f)
ReduceL1 1,11,13 (data:n) (reduced:n) axes:I keepdims=1
ReduceL1 18 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
ReduceL2 1,11,13 (data:n) (reduced:n) axes:I keepdims=1
ReduceL2 18 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
ReduceLogSum 1,11,13 (data:n) (reduced:n) axes:I keepdims=1
ReduceLogSum 18,28 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
ReduceLogSumExp 1,11,13 (data:n) (reduced:n) axes:I keepdims=1
ReduceLogSumExp 18,28 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
ReduceMax 1,11,12,13 (data) (reduced) axes:I keepdims=1
ReduceMax 18,20 (data axes:i?) (reduced) keepdims=1 noop_with_empty_axes=0
ReduceMean 1,11,13 (data:n) (reduced:n) axes:I keepdims=1
ReduceMean 18 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
ReduceMin 1,11,12,13 (data) (reduced) axes:I keepdims=1
ReduceMin 18,20 (data axes:i?) (reduced) keepdims=1 noop_with_empty_axes=0
ReduceProd 1,11,13 (data:n) (reduced:n) axes:I keepdims=1
ReduceProd 18 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
ReduceSum 1,11 (data:n) (reduced:n) axes:I keepdims=1
ReduceSum 13 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
ReduceSumSquare 1,11,13 (data:n) (reduced:n) axes:I keepdims=1
ReduceSumSquare 18 (data:n axes:i?) (reduced:n) keepdims=1 noop_with_empty_axes=0
RegexFullMatch 20 (X) (Y:b) pattern:s
Relu 6,13,14 (X:n) (Y:n)
Reshape 5,13 (data shape:i) (reshaped)
Reshape 14,19,21,23,24,25 (data shape:i) (reshaped) allowzero=0
Resize 10 (X scales:f) (Y) mode=nearest
Resize 11 (X roi:f scales:f sizes:i?) (Y) coordinate_transformation_mode=half_pixel
    cubic_coeff_a=-0.75 exclude_outside=0 extrapolation_value=0.0 mode=nearest
    nearest_mode=round_prefer_floor
Resize 13 (X roi:f? scales:f? sizes:i?) (Y) coordinate_transformation_mode=half_pixel
    cubic_coeff_a=-0.75 exclude_outside=0 extrapolation_value=0.0 mode=nearest
    nearest_mode=round_prefer_floor
Resize 18,19 (X roi:f? scales:f? sizes:i?) (Y) antialias=0 axes:I
    coordinate_transformation_mode=half_pixel cubic_coeff_a=-0.75 exclude_outside=0
    extrapolation_value=0.0 keep_aspect_ratio_policy=stretch mode=nearest
    nearest_mode=round_prefer_floor
ReverseSequence 10,28 (input sequence_lens:i) (Y) batch_axis=1 time_axis=0
RoiAlign 10 (X:f rois:f batch_indices:i) (Y:f) mode=avg output_height=1 output_width=1
    sampling_ratio=0 spatial_scale=1.0
RoiAlign 16,22 (X:f rois:f batch_indices:i) (Y:f) coordinate_transformation_mode=half_pixel mode=avg
    output_height=1 output_width=1 sampling_ratio=0 spatial_scale=1.0
RotaryEmbedding 23 (X:f cos_cache:f sin_cache:f position_ids:i?) (Y:f) interleaved=0 num_heads:i
    rotary_embedding_dim=0
Round 11,22 (X:f) (Y:f)
STFT 17 (signal:f frame_step:i window:f? frame_length:i?) (output:f) onesided=1
Scan 8 (sequence_lens:i? initial_state_and_scan_inputs+) (final_state_and_scan_outputs+) body:g!
    num_scan_inputs:i! directions:I
Scan 9,11,16,19,21,23,24,25 (initial_state_and_scan_inputs+) (final_state_and_scan_outputs+) body:g!
    num_scan_inputs:i! scan_input_axes:I scan_input_directions:I scan_output_axes:I
    scan_output_directions:I
Scatter 9,11 (data indices:i updates) (output) axis=0
ScatterElements 11,13 (data indices:i updates) (output) axis=0
ScatterElements 16,18,29 (data indices:i updates) (output) axis=0 reduction=none
ScatterND 11,13 (data indices:i updates) (output)
ScatterND 16,18,29 (data indices:i updates) (output) reduction=none
Selu 6,22 (X:f) (Y:f) alpha=1.6732632 gamma=1.050701
SequenceAt 11 (input_sequence position:i) (tensor)
SequenceConstruct 11 (inputs+) (output_sequence)
SequenceEmpty 11 () (output) dtype:d
SequenceErase 11 (input_sequence position:i?) (output_sequence)
SequenceInsert 11 (input_sequence tensor position:i?) (output_sequence)
SequenceLength 11 (input_sequence) (length:i)
SequenceMap 17 (input_sequence additional_inputs*) (out_sequence+) body:g!
Shape 1,13 (data) (shape:i)
Shape 15,19,21,23,24,25 (data) (shape:i) end:i start=0
Shrink 9 (input:n) (output:n) bias=0.0 lambd=0.5
Sigmoid 6,13 (X:f) (Y:f)
Sign 9,13 (input:n) (output:n)
Sin 7,22 (input:f) (output:f)
Sinh 9,22 (input:f) (output:f)
Size 1,13,19,21,23,24,25 (data) (size:i)
Slice 1 (data) (output) ends:I! starts:I! axes:I
Slice 10,11,13 (data starts:i ends:i axes:i? steps:i?) (output)
Softmax 1,11 (input:f) (output:f) axis=1
Softmax 13 (input:f) (output:f) axis=-1
SoftmaxCrossEntropyLoss 12,13 (scores:f labels:i weights:f?) (output:f log_prob:f?) ignore_index:i
    reduction=mean
Softplus 1,22 (X:f) (Y:f)
Softsign 1,22 (input:f) (output:f)
SpaceToDepth 1,13 (input) (output) blocksize:i!
SpaceToDepth 28 (input) (output) blocksize:i! mode=DCR
Split 2,11 (input) (outputs+) axis=0 split:I
Split 13 (input split:n?) (outputs+) axis=0
Split 18 (input split:n?) (outputs+) axis=0 num_outputs:i
SplitToSequence 11,24 (input split:i?) (output_sequence) axis=0 keepdims=1
Sqrt 6,13 (X:f) (Y:f)
Squeeze 1,11 (data) (squeezed) axes:I
Squeeze 13,21,23,24,25 (data axes:i?) (squeezed)
StringConcat 20 (X Y) (Z)
StringNormalizer 10 (X) (Y) case_change_action=NONE is_case_sensitive=0 locale:s stopwords:S
StringSplit 20 (X) (Y Z:i) delimiter:s maxsplit:i
Sub 6 (A:n B:n) (C:n) axis:i broadcast=0
Sub 7,13,14 (A:n B:n) (C:n)
Sum 6,8,13 (data_0:f+) (sum:f)
SwiGLU 28 (A:f B:f) (Y:f) alpha=1.0
Swish 24 (X:f) (Y:f) alpha=1.0
Tan 7,22 (input:f) (output:f)
Tanh 6,13 (input:f) (output:f)
TensorScatter 24 (past_cache update write_indices:i?) (present_cache) axis=-2 mode=linear
TfIdfVectorizer 9 (X:i) (Y:f) max_gram_length:i! max_skip_count:i! min_gram_length:i! mode:s!
    ngram_counts:I! ngram_indexes:I! pool_int64s:I pool_strings:S weights:F
ThresholdedRelu 10,22 (X:f) (Y:f) alpha=1.0
Tile 6,13 (input repeats:i) (output)
TopK 1 (X:n) (Values:n Indices:i) k:i! axis=-1
TopK 10 (X:n K:i) (Values:n Indices:i) axis=-1
TopK 11,24 (X:n K:i) (Values:n Indices:i) axis=-1 largest=1 sorted=1
Transpose 1,13,21,23,24,25 (data) (transposed) perm:I
Trilu 14 (input k:i?) (output) upper=1
Unique 11,28 (X) (Y indices:i? inverse_indices:i? counts:i?) axis:i sorted=1
Unpack 29 (X:i count:i) (Y:i) axis=-1 bits:i group_size:i radix:i
Unsqueeze 1,11 (data) (expanded) axes:I!
Unsqueeze 13,21,23,24,25 (data axes:i) (expanded)
Upsample 1 (X) (Y) height_scale:f! width_scale:f! mode=nearest
Upsample 7 (X) (Y) scales:F! mode=nearest
Upsample 9,10 (X scales:f) (Y) mode=nearest
Where 9,16 (condition:b X Y) (output)
Xor 1 (A:b B:b) (C:b) axis:i broadcast=0
Xor 7 (A:b B:b) (C:b)
"""
