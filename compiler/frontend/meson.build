compiler_sources += files(
  'ascend_names.cpp',
  'binding.cpp',
  'kop_parser.cpp',
  'kop_tokens.cpp',
  'model.cpp',
  'onnx.cpp',
  'onnx_tensor.cpp',
  'singleop.cpp',
  'tensor_file.cpp',
  'tflite.cpp',
  'tflite_state.cpp',
  'zip_archive.cpp',
)
