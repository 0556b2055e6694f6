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
    out = paddle.sinc(x)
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
    feed = {'x': np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32')}
    spec = [paddle.static.InputSpec([1, 4], 'float32', 'x')]
    def call(x):
        return paddle.sinc(x)
    class Model(paddle.nn.Layer):
        def forward(self, x):
            return call(x)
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
# out = [[-2.5305382e-09  6.3661975e-01  6.3661975e-01 -2.5305382e-09]]
# paddle:predictor gave:
# out = [[1. 1. 1. 1.]]
