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
    x = paddle.to_tensor(np.array([[[[0.54784673, -0.92085314, -1.836106, -1.9338895, 1.253081], [1.6510223, 0.42654312, 0.9179862, 0.17449996, 1.7402897], [1.2634143, -1.989046, 1.429617, -1.8656577, 0.9186218], [-1.2973775, 1.4527156, 0.16584489, -0.8011524, -0.30925113], [-1.8867214, -1.5028669, 0.6824977, 0.58875805, 0.46154046]]]], 'float32'))
    out = F.max_pool2d(x, 3, stride=2, padding=[1, 0, 0, 1], ceil_mode=True)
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
    feed = {'x': np.array([[[[0.54784673, -0.92085314, -1.836106, -1.9338895, 1.253081], [1.6510223, 0.42654312, 0.9179862, 0.17449996, 1.7402897], [1.2634143, -1.989046, 1.429617, -1.8656577, 0.9186218], [-1.2973775, 1.4527156, 0.16584489, -0.8011524, -0.30925113], [-1.8867214, -1.5028669, 0.6824977, 0.58875805, 0.46154046]]]], 'float32')}
    spec = [paddle.static.InputSpec([1, 1, 5, 5], 'float32', 'x')]
    def call(x):
        return F.max_pool2d(x, 3, stride=2, padding=[1, 0, 0, 1], ceil_mode=True)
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
# out = [[[[1.6510223  1.7402897  1.7402897 ]
#    [1.6510223  1.7402897  1.7402897 ]
#    [1.4527156  0.6824977  0.46154046]]]]
# paddle:predictor gave:
# [RuntimeError: std::exception]
