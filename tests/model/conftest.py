from lanseg.predict.runtime import import_paddle

import_paddle()
