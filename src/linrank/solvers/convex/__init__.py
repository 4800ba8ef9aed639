"""The parts of the exact solver. They minimise, over the weights θ of a linear model,

    F(θ) = Σ sᵣ·loss(zᵣ, yᵣ) + ½·l2·‖w‖² + l1·‖w‖₁,    z = Xθ

where s weights the rows, and θ is w followed by the intercept, if there is one. Arrays are
float64 with the output first: θ is [output, column] and z is [output, row].

``minimize`` chooses among the methods: ``dual``, ``lbfgs`` and ``newton`` where F is smooth, and
``proximal`` where it is not. They know X only as a ``Design``, and F only as an ``Objective``.
"""
