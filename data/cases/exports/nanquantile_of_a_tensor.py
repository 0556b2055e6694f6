# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("paddle"):
    import numpy as np
    import paddle
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, eager, cpu", flush=True)
    x = paddle.to_tensor(np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32'))
    y = paddle.to_tensor(np.array([0.25, 0.5], 'float32'))
    out = paddle.nanquantile(x, y)
    print('out =', out.numpy())
else:
    print("--- paddle is not installed here")

if find_spec("paddle"):
    import numpy as np
    import paddle
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, predictor, cpu", flush=True)
    path = "./paddle_model"
    feed = {'x': np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32'), 'y': np.array([0.25, 0.5], 'float32')}
    spec = [paddle.static.InputSpec([1, 4], 'float32', 'x'), paddle.static.InputSpec([2], 'float32', 'y')]
    def call(x, y):
        return paddle.nanquantile(x, y)
    class Model(paddle.nn.Layer):
        def forward(self, x, y):
            return call(x, y)
    model = paddle.jit.to_static(Model(), input_spec=spec, full_graph=True)
    paddle.jit.save(model, path)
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
    print('out =', outs[0])
else:
    print("--- paddle is not installed here")

# paddle gave:
# out = [-1.125  0.   ]
# paddle:predictor gave:
# out = [-3.  -0.5]
