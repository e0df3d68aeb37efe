"""The statistical models, and the posteriors that they give for a batch of campaigns.

    model               fits either kind of model; the entry point
    training_data       adjusts a history for conversion delay, refunds and outages
    posterior           the interface that the optimizer and the forecasts use
    regression          Gaussian weights of the shared regression, and the variance update
    features            nonlinear features of the shared regression
    smooth/             the default model: one response curve per ad line
    independent/        the paper's model: one random effect per arm
    delivery/           spend as a function of budget
    conversion_delay/   how late conversions are reported

Formulas use the symbols of docs/method.md. In particular, g is the regression on attributes that
all campaigns share. Array shapes use these sizes:

    C   campaigns in the batch
    L   ad lines in the batch, ordered by campaign
    W   days in the history window
    K   ad lines in a selection, such as `ad_line_slice`
    J   budgets evaluated for each ad line
    P   weights of g
"""
