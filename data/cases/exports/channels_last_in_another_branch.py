# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("paddle"):
    import numpy as np
    import paddle
    import paddle.nn.functional as F
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, eager, cpu", flush=True)
    x = paddle.to_tensor(np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3]))
    y = paddle.to_tensor(np.array([[[[1.0, 2.0, 3.0]], [[4.0, 5.0, 6.0]]]], 'float32'))
    def call(x, y):
        return F.max_pool2d(x, 1, data_format="NHWC"), F.relu(y)
    out = call(x, y)
    def leaves(value):
        value = list(value.values()) if isinstance(value, dict) else value
        if isinstance(value, (list, tuple)):
            return [y for item in value if item is not None for y in leaves(item)]
        return [value]
    outs = [y if hasattr(y, 'stop_gradient') else paddle.to_tensor(np.array(y)) for y in leaves(out)]
    print('out.1.shape =', list(outs[1].shape))
    print('out.1 =', outs[1].numpy())
else:
    print("--- paddle is not installed here")

if find_spec("paddle"):
    import numpy as np
    import paddle
    import paddle.nn.functional as F
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, predictor, cpu", flush=True)
    path = "./paddle_model"
    feed = {'x': np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3]), 'y': np.array([[[[1.0, 2.0, 3.0]], [[4.0, 5.0, 6.0]]]], 'float32')}
    spec = [paddle.static.InputSpec([1, 1, 3, 3], 'float32', 'x'), paddle.static.InputSpec([1, 2, 1, 3], 'float32', 'y')]
    def call(x, y):
        return F.max_pool2d(x, 1, data_format="NHWC"), F.relu(y)
    class Model(paddle.nn.Layer):
        def forward(self, x, y):
            return call(x, y)
    model = paddle.jit.to_static(Model(), input_spec=spec, full_graph=True)
    program = model.forward.concrete_program.main_program
    if hasattr(program, "desc"):
        read = {name for block in program.blocks for op in block.ops for name in op.input_arg_names}
    else:
        read = [op for op in program.global_block().ops if op.name() == "pd_op.data"]
        read = {op.attrs()["name"] for op in read if not op.result(0).use_empty()}
    spec = [each for each in spec if each.name in read] or spec  # saving refuses an input that nothing reads
    paddle.jit.save(model, path, spec)
    import os
    config = paddle.inference.Config(path + (".json" if os.path.exists(path + ".json") else ".pdmodel"), path + ".pdiparams" if os.path.exists(path + ".pdiparams") else "")
    config.disable_glog_info()
    predictor, answers = paddle.inference.create_predictor(config), []
    for _ in range(2):
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feed[name])
        predictor.run()
        answers.append([predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()])
    outs, again = answers
    if [y.tobytes() for y in outs] != [y.tobytes() for y in again]:
        print("The second run gives", again)
    print('out.1.shape =', list(outs[1].shape))
    print('out.1 =', outs[1])
else:
    print("--- paddle is not installed here")

# paddle gave:
# out.1.shape = [1, 2, 1, 3]
# out.1 = [[[[1. 2. 3.]]
# 
#   [[4. 5. 6.]]]]
# paddle:predictor gave:
# out.1.shape = [1, 1, 3, 2]
# out.1 = [[[[1. 4.]
#    [2. 5.]
#    [3. 6.]]]]
