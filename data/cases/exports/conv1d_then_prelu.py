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
    x = paddle.to_tensor(np.array([[[0.54784673, -0.92085314, -1.836106, -1.9338895], [1.253081, 1.6510223, 0.42654312, 0.9179862]]], 'float32'))
    y = paddle.to_tensor(np.array([0.5], 'float32'))
    net = paddle.nn.Conv1D(2, 2, 2)
    out = F.prelu(net(x), y)
    print('out =', out.numpy())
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
    net = paddle.nn.Conv1D(2, 2, 2)
    feed = {'x': np.array([[[0.54784673, -0.92085314, -1.836106, -1.9338895], [1.253081, 1.6510223, 0.42654312, 0.9179862]]], 'float32'), 'y': np.array([0.5], 'float32')}
    spec = [paddle.static.InputSpec([1, 2, 4], 'float32', 'x'), paddle.static.InputSpec([1], 'float32', 'y')]
    def call(x, y):
        return F.prelu(net(x), y)
    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.net = net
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
# out = [[[1.6213608 1.520484  2.4092855]
#   [2.858587  5.1289406 3.6689675]]]
# paddle:predictor gave this once, and it changes from run to run:
# out = [[[ 1.6213609e+00  1.5204839e+00  8.9683102e-44]
#   [ 0.0000000e+00 -4.3039055e+31  3.0956084e-41]]]
