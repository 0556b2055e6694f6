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
    x = paddle.to_tensor(np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895]], [[1.253081, 1.6510223], [0.42654312, 0.9179862]], [[0.17449996, 1.7402897], [1.2634143, -1.989046]], [[1.429617, -1.8656577], [0.9186218, -1.2973775]]]], 'float32'))
    y = paddle.to_tensor(np.array([[1.0, 2.0], [3.0, 4.0]], 'float32'))
    net = paddle.nn.Conv2D(4, 4, 1)
    out = paddle.matmul(net(x), y)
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
    net = paddle.nn.Conv2D(4, 4, 1)
    feed = {'x': np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895]], [[1.253081, 1.6510223], [0.42654312, 0.9179862]], [[0.17449996, 1.7402897], [1.2634143, -1.989046]], [[1.429617, -1.8656577], [0.9186218, -1.2973775]]]], 'float32'), 'y': np.array([[1.0, 2.0], [3.0, 4.0]], 'float32')}
    spec = [paddle.static.InputSpec([1, 4, 2, 2], 'float32', 'x'), paddle.static.InputSpec([2, 2], 'float32', 'y')]
    def call(x, y):
        return paddle.matmul(net(x), y)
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
# out = [[[[-4.0293493  -4.877594  ]
#    [ 0.04161537  1.2817738 ]]
# 
#   [[ 4.7444906   5.655017  ]
#    [-6.8457346  -7.123267  ]]
# 
#   [[ 4.946018    7.0707245 ]
#    [-7.474985   -9.591745  ]]
# 
#   [[11.76452    14.832092  ]
#    [ 8.201824   10.974981  ]]]]
# paddle:predictor gave:
# out = [[[[ -2.2770576   -2.541205  ]
#    [ -3.1286523   -3.6955028 ]]
# 
#   [[  4.160393     4.4868226 ]
#    [ 14.456077    20.215206  ]]
# 
#   [[ 10.859134    15.705132  ]
#    [  0.73881805   1.359992  ]]
# 
#   [[-10.451574   -14.334946  ]
#    [  5.46389      5.499112  ]]]]
