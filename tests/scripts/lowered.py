"""Looks into a lowered JAX program."""

CONTROL_FLOW = ("stablehlo.while", "stablehlo.case", "stablehlo.if")


def operations(lowered):
    """(operation, those that enclose or call it) for each operation that the program reaches."""
    body = lowered.compiler_ir().body
    functions = {
        function.name.value: function.operation for function in body.operations if hasattr(function, "body")
    }

    def walk(operation, outer):
        yield operation, outer
        if operation.name == "func.call":
            yield from walk(functions[operation.attributes["callee"].value], (*outer, operation))
        for region in operation.regions:
            for block in region:
                for child in block:
                    yield from walk(child.operation, (*outer, operation))

    return walk(functions["main"], ())


def custom_calls(lowered):
    """(target, whether inside a loop or a branch) for each call out of XLA."""
    return [
        (operation.attributes["call_target_name"].value, any(parent.name in CONTROL_FLOW for parent in outer))
        for operation, outer in operations(lowered)
        if operation.name == "stablehlo.custom_call"
    ]


def mpi_calls(lowered):
    return [call for call in custom_calls(lowered) if call[0].startswith("mpi_") or "callback" in call[0]]
